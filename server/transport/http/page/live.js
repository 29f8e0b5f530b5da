// The console: signs in, polls the service, and has each panel bring itself up to date.

import {updateDevice} from './device.js';
import {record, updateFigures} from './figures.js';
import {firstDevice, updateFleet} from './fleet.js';
import {updateIncidents} from './incidents.js';
import {addressWith, chosen, element, offer, setText} from './page.js';
import {ask} from './service.js';

const POLL_MILLISECONDS = 1000;

let timer = 0;
let polls = 0;

/** @param {string} text @param {boolean} bad */
function showState(text, bad) {
  setText('state', text);
  element('state').classList.toggle('bad', bad);
}

/** @param {boolean} signedIn */
function showPage(signedIn) {
  element('sign-in').hidden = signedIn;
  element('choices').hidden = document.querySelector('main').hidden = !signedIn;
  element('sign-out').hidden = !sessionStorage.getItem('token');
}

/** Writes what was chosen by default into the address. @param {import('./page.js').Choice} choice */
function settle(choice) {
  const address = addressWith(choice);
  if (address !== location.hash) history.replaceState(null, '', address);
}

/** The table's first device or, where the API is off, the first that was heard. @param {string} model */
async function chooseDevice(model) {
  await updateFleet();
  const device = firstDevice() ?? (await ask('live/devices', {query: {model}}).catch(() => ({devices: []}))).devices[0];
  if (chosen().model === model && !chosen().device) settle({device});
}

/** @param {{problem: string, uptime: number, models: object[]}} status */
async function show(status) {
  const names = status.models.map(({name}) => name), wanted = chosen().model ?? names[0];
  const model = status.models.find(({name}) => name === wanted);
  showPage(true);
  record(status);
  offer('model', names, wanted);
  if (!model) {
    document.querySelector('main').hidden = true;
    return showState(`There is no model “${wanted}”`, true);
  }
  const doing = `${model.training ? 'Learning' : 'Paused'} on ${model.backend}`;
  showState(status.problem ? `Not ready: ${status.problem}` : doing, Boolean(status.problem));
  settle({model: model.name});
  updateFigures(model);
  updateIncidents();
  if (!chosen().device) await chooseDevice(model.name);
  if (chosen().model !== model.name) return;
  updateFleet();
  updateDevice(model);
}

async function poll() {
  clearTimeout(timer);
  const own = ++polls;
  const [outcome] = await Promise.allSettled([ask('live/status')]);
  if (own !== polls) return;
  if ([401, 403].includes(outcome.reason?.status)) {
    showPage(false);
    showState('Signed out', true);
    setText('refusal', sessionStorage.getItem('token') ? outcome.reason.message : '');
    element('token').focus();
    return;
  }
  if (outcome.status === 'rejected') showState('The service does not answer; trying again', true);
  else await show(outcome.value).catch(reportError);
  // A tab that nobody sees costs the service nothing.
  if (own === polls && !document.hidden) timer = setTimeout(poll, POLL_MILLISECONDS);
}

element('model').onchange = ({target}) => {
  element('fleet').replaceChildren();
  location.hash = `#${new URLSearchParams({model: target.value})}`;
};
element('sign-in').onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem('token', element('token').value.trim());
  event.target.reset();
  poll();
};
element('sign-out').onclick = () => {
  sessionStorage.removeItem('token');
  location.reload();
};
window.onhashchange = document.onvisibilitychange = poll;
poll();
