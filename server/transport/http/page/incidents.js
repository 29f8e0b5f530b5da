// The list of incidents and silences, and what can be done about them.

import {timeText} from './charts.js';
import {choose, chosen, deviceLink, element, fillList, make, press, setText} from './page.js';
import {Panel, ask, modelPath, reasonOf} from './service.js';

const PAGE = 50, MOST_SHOWN = 1000;
const MINUTE = 60000;
const NO_INCIDENTS = {open: 'Nothing is open.', all: 'None is stored.', device: 'None is stored for this device.'};

let wanted = PAGE;

/** @param {?string} time */
const when = (time) => time ? timeText(Date.parse(time), MINUTE) : '';
/** @param {string} label @param {() => unknown} onclick */
const button = (label, onclick) => make('button', {onclick}, label);
/** @param {string} did @param {?{by: string, note: string}} remark */
const remarkText = (did, remark) => remark && `${did}${remark.by && ` by ${remark.by}`}${remark.note && `: ${remark.note}`}`;
const signature = () => ({by: localStorage.getItem('name') ?? ''});

/** @param {string} method @param {string[]} levels @param {object} [body] */
async function act(method, levels, body) {
  try {
    await ask(modelPath(chosen().model, ...levels), {method, body});
    setText('action-problem', '');
  } catch (error) {
    setText('action-problem', reasonOf(error));
  }
  await panel.refresh();
}

/** @param {string} device empty for an outage of the fleet */
function offerSilence(device) {
  element('silence-devices').value = device ? device.replace(/[\\*?[\]]/g, '\\$&') : '_fleet';
  element('silence-note').value = '';
  element('silence-by').value = signature().by;
  element('silence').showModal();
}

/** @param {object} incident */
function incidentItem(incident) {
  const {device, state, kind, input} = incident;
  const open = state === 'open';
  const answer = (how) => act('POST', ['incidents', incident.incident, how], signature());
  const actions = [
    open && !incident.acknowledged && button('Acknowledge', () => answer('acknowledge')),
    open && button('Silence', () => offerSilence(device)),
    !incident.marked_false && button('False alarm', () =>
      confirm('This resolves the incident, and makes its like less likely for the device.') && answer('mark-false')),
  ];
  const notes = [
    !open && `Resolved ${when(incident.resolved)}: ${incident.resolution}`,
    incident.silenced && 'Silenced',
    remarkText('Acknowledged', incident.acknowledged),
    remarkText('Marked false', incident.marked_false),
  ];
  const about = make('div', {className: 'controls'},
    device ? deviceLink(device, input ? {column: input} : {}) : make('strong', {}, 'The fleet'),
    make('span', {className: open ? 'badge bad' : 'badge'}, kind.replace('_', ' ')), make('time', {}, when(incident.time)));
  return make('li', {className: state}, about, make('div', {className: 'controls actions'}, ...actions.filter(Boolean)),
    make('p', {}, incident.summary), make('p', {className: 'note'}, notes.filter(Boolean).join(' · ')));
}

/** @param {{silence: string, devices: string, ends: string, added: object}} silence */
const silenceItem = ({silence, devices, ends, added}) => make('li', {className: 'heading'},
  make('span', {className: 'note'}, remarkText(`${devices} is silenced until ${when(ends)}`, added)),
  button('End', () => act('DELETE', ['silences', silence])));

/** @param {{model: string, filter: string, device?: string, page_size: number}} question */
async function load({model, filter, ...query}) {
  const [page, {silences}] = await Promise.all([
    ask(modelPath(model, 'incidents'), {query: {...query, state: filter === 'open' && filter}}),
    ask(modelPath(model, 'silences')),
  ]);
  return {...page, silences};
}

/** @param {{incidents: object[], silences: object[], next_page_token?: string}} answer @param {{filter?: string}} question */
function show({incidents, silences, next_page_token: more}, {filter}) {
  fillList('silences', silences, (silence) => silence, silenceItem);
  fillList('incidents', incidents, (incident) => incident, incidentItem);
  setText('incident-note', more ? `The latest ${incidents.length}.` : incidents.length ? '' : NO_INCIDENTS[filter]);
  element('more-incidents').hidden = !more || wanted === MOST_SHOWN;
}

const panel = new Panel(1000, load, show, (reason) => {
  show({incidents: [], silences: []}, {filter: 'open'});
  setText('incident-note', reason);
});

export function updateIncidents() {
  const {model, device, incidents} = chosen();
  const filter = incidents === 'all' || (incidents === 'device' && device) ? incidents : 'open';
  press('incident-filters', filter);
  panel.update({model, filter, device: filter === 'device' ? device : undefined, page_size: wanted});
}

for (const filter of element('incident-filters').children) filter.onclick = () => choose({incidents: filter.value});
element('more-incidents').onclick = () => {
  wanted = Math.min(4 * wanted, MOST_SHOWN);
  updateIncidents();
};
element('silence-cancel').onclick = () => element('silence').close();
element('silence-form').onsubmit = (event) => {
  event.preventDefault();
  element('silence').close();
  const value = (name) => element(`silence-${name}`).value;
  localStorage.setItem('name', value('by').trim());
  act('POST', ['silences'], {devices: value('devices'), seconds: Number(value('seconds')), note: value('note'), ...signature()});
};
