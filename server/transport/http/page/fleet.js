// The table of devices.

import {timeText} from './charts.js';
import {choose, chosen, deviceLink, element, fillList, make, numberText, setText} from './page.js';
import {Panel, ask, modelPath} from './service.js';

const PAGE = 50;
const MINUTE = 60000;
const RATIO = {minimumFractionDigits: 2, maximumFractionDigits: 2};
const buttons = [...element('orders').querySelectorAll('button')];

/** @type {string[]} of the pages after the first, up to the one that is shown */
let tokens = [];
let nextToken = '', listed = '';

/** @param {import('./page.js').Choice} choice */
const orderOf = ({order}) => buttons.some(({value}) => value === order) ? order : 'open_incidents';

/** @param {HTMLTableRowElement} row @param {object} device */
function fillRow({cells: [, seen, error, ratio, incidents]}, device) {
  setText(seen, device.last_seen ? timeText(Date.parse(device.last_seen), MINUTE) : '–');
  setText(error, numberText(device.error, RATIO));
  error.classList.toggle('bad', device.error >= 2);
  setText(ratio, numberText(device.mae_ratio, RATIO));
  setText(incidents.firstChild, String(device.open_incidents));
  incidents.firstChild.hidden = device.open_incidents === 0;
}

function markChosenRow() {
  for (const row of element('fleet').rows) row.ariaCurrent = String(row.cells[0].textContent === chosen().device);
}

/** @param {{devices: object[], total: number, next_page_token: string, absent_workers: number[]}} page */
function show({devices, total, next_page_token: next, absent_workers: absent}) {
  const cell = (className, ...children) => make('td', {className}, ...children);
  const rows = fillList('fleet', devices, ({device}) => device, ({device}) => make('tr', {}, cell('', deviceLink(device)),
    cell('wide'), cell('number'), cell('number'), cell('number', make('span', {className: 'badge bad'}))));
  rows.forEach((row, i) => fillRow(row, devices[i]));
  markChosenRow();
  const first = tokens.length * PAGE;
  const count = devices.length ? `${numberText(first + 1)} to ${numberText(first + devices.length)} of ${numberText(total)}.` : 'No devices.';
  setText('fleet-note', count + (absent.length ? ` Those of worker ${absent.join(', ')} are missing.` : ''));
  nextToken = next;
  element('earlier-page').hidden = tokens.length === 0;
  element('later-page').hidden = !next;
}

const panel = new Panel(2000, ({model, ...query}) => ask(modelPath(model, 'devices'), {query}), show, (reason) => {
  show({devices: [], total: 0, next_page_token: '', absent_workers: []});
  setText('fleet-note', reason);
});

/** @returns {string | undefined} */
export const firstDevice = () => element('fleet').rows[0]?.cells[0].textContent;

export async function updateFleet() {
  const choice = chosen();
  const question = {model: choice.model, order: orderOf(choice), reverse: choice.reverse === 'true', search: choice.search};
  if (listed !== JSON.stringify(question)) {
    listed = JSON.stringify(question);
    tokens = [];
    nextToken = '';
    element('search').value = choice.search ?? '';
  }
  const rises = (question.order === 'name') !== question.reverse;
  for (const {value, parentNode} of buttons) {
    parentNode.ariaSort = value !== question.order ? null : rises ? 'ascending' : 'descending';
  }
  markChosenRow();
  await panel.update({...question, page_size: PAGE, page_token: tokens.at(-1)});
}

for (const button of buttons) {
  button.onclick = () => {
    const again = orderOf(chosen()) === button.value && !chosen().reverse;
    choose({order: button.value, reverse: again ? 'true' : undefined});
  };
}
element('find').onsubmit = element('search').onsearch = (event) => {
  event.preventDefault();
  choose({search: element('search').value.trim()});
};
element('later-page').onclick = () => {
  if (nextToken && nextToken !== tokens.at(-1)) tokens.push(nextToken);
  updateFleet();
};
element('earlier-page').onclick = () => {
  tokens.pop();
  updateFleet();
};
