// Polls the service and fills the page. Text from the service is only ever set as text, never as markup.
// What is shown is kept after the # of the address, so that it can be bookmarked.

import {drawHistory, drawTrace, timeText} from './charts.js';

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 10000;
const POLLS_KEPT = 300;
const NO_TRACE = {past: [], ahead: []};
const WORDS = {
  forecast: {column: 'Value', predicted: 'Forecast', error: 'Error vs best baseline', score: 'Within interval',
    note: 'Each value beside the forecast that was given before it arrived.'},
  regress: {column: 'Label', predicted: 'Prediction', error: 'Error vs mean label', score: 'Loss',
    note: 'The prediction for each sample.'},
  classify: {column: 'Class', predicted: 'Probability', error: 'Error vs commonest', score: 'Accuracy',
    note: 'The probability of this class for each sample.'},
  next_token: {column: 'Value', predicted: 'Surprise', error: 'Surprise vs unigram', score: 'Loss',
    note: 'How unexpected each sample was, in nats a token.'},
};
const BASELINES = {last_value: 'last value', yesterday: 'yesterday', last_week: 'last week'};

/** @type {Map<string, {time: number, uptime: number, samples: number, loss: ?number, rate: ?number}[]>} by model */
const histories = new Map();
let timer = 0;
let polls = 0;

/** @param {string} id */
const element = (id) => document.getElementById(id);

/** Leaves text that is unchanged alone, so that it can be selected. @param {string} id @param {string} text */
function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

/** @param {?number} value @param {Intl.NumberFormatOptions} format */
const numberText = (value, format = {}) => value === null ? '–' : value.toLocaleString([], format);

class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason.trim());
    this.status = status;
  }
}

/** @param {string} route @param {Record<string, string>} query */
async function get(route, query = {}) {
  const token = sessionStorage.getItem('token');
  const response = await fetch(`live/${route}?${new URLSearchParams(query)}`, {
    headers: token ? {Authorization: `Bearer ${token}`} : {},
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
  });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Record<string, string>} choice */
const addressOf = (choice) => `#${new URLSearchParams(choice)}`;

/** Leaves a list that is unchanged alone, since it may be open. @param {string} id @param {string[]} names @param {string} name */
function offer(id, names, name) {
  const list = element(id);
  if (list.length !== names.length || names.some((each, i) => list.options[i].value !== each)) {
    list.replaceChildren(...names.map((each) => new Option(each, each)));
  }
  if (list.value !== name) list.value = name;
}

/** @param {{uptime: number, models: object[]}} status */
function record({uptime, models}) {
  for (const {name, samples, loss} of models) {
    const history = histories.get(name) ?? [];
    const before = history.at(-1);
    // A restart or a rollback takes a count back.
    const continues = before && uptime > before.uptime && samples >= before.samples;
    if (continues && (uptime - before.uptime) * 1000 < POLL_MILLISECONDS / 2) continue;
    const rate = continues ? (samples - before.samples) / (uptime - before.uptime) : null;
    histories.set(name, [...history.slice(1 - POLLS_KEPT), {time: Date.now(), uptime, samples, loss, rate}]);
  }
}

/** @param {object} model */
function showFigures(model) {
  const history = histories.get(model.name);
  const {rate} = history.at(-1);
  const words = WORDS[model.task];
  const digits = {maximumSignificantDigits: 3};
  setText('rate', numberText(rate, {maximumFractionDigits: rate < 10 ? 1 : 0}));
  setText('devices', numberText(model.devices));
  setText('samples', numberText(model.samples, model.samples < 1e9 ? {} : {notation: 'compact', ...digits}));
  const ratio = model.task === 'forecast' ? model.mae_ratio : model.error_ratio;
  setText('error-label', model.mae_ratio === null ? words.error : `Error vs ${BASELINES[model.best_baseline]}`);
  setText('error', numberText(ratio, {maximumSignificantDigits: 2}));
  element('error').classList.toggle('good', ratio !== null && ratio < 1);
  setText('score-label', words.score);
  const share = model.task === 'forecast' ? model.coverage : model.accuracy;
  setText('score', words.score === 'Loss' ? numberText(model.loss, digits) : numberText(share, {style: 'percent'}));
  setText('alert-count', numberText(model.alert_count));
  setText('column-label', words.column);
  drawHistory(history);
}

/** @param {object} model */
function showAlerts({name, alerts}) {
  const list = element('alerts');
  const shown = JSON.stringify([name, alerts]);
  if (list.shown === shown) return;
  list.shown = shown;
  const make = (tag, textContent, more = {}) => Object.assign(document.createElement(tag), {textContent, ...more});
  list.replaceChildren(...alerts.map(({device, time, anomaly}) => {
    const item = document.createElement('li');
    item.append(make('time', timeText(time)), make('a', device, {href: addressOf({model: name, device})}),
      make('span', anomaly.toFixed(2), {title: 'Anomaly score'}));
    return item;
  }));
}

/** @param {string} text @param {boolean} bad */
function showState(text, bad) {
  setText('state', text);
  element('state').classList.toggle('bad', bad);
}

/** @param {boolean} signedIn */
function showPage(signedIn) {
  element('sign-in').hidden = signedIn;
  element('choices').hidden = document.querySelector('main').hidden = !signedIn;
}

/** Everything that the page shows. It changes nothing, since a later poll may overtake it. */
async function load() {
  const status = await get('status');
  const choice = chosen();
  const model = status.models.find(({name}) => name === choice.model) ?? status.models[0];
  const column = model.columns.includes(choice.column) ? choice.column : model.columns[0];
  const {devices} = await get('devices', {model: model.name});
  devices.sort(new Intl.Collator([], {numeric: true}).compare);
  const device = choice.device ?? devices[0];
  const view = {status, model, column, devices, device, trace: NO_TRACE, note: WORDS[model.task].note};
  if (device === undefined) {
    const rejected = model.rejected ? ` ${numberText(model.rejected)} have been rejected; the log says why.` : '';
    return {...view, note: `No sample has been accepted since the service started.${rejected}`};
  }
  if (!devices.includes(device)) devices.unshift(device);
  try {
    return {...view, trace: await get('trace', {model: model.name, device, column})};
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return {...view, note: error.message};
  }
}

/** @param {object} view as from load */
function show({status, model, column, devices, device, trace, note}) {
  showPage(true);
  record(status);
  const doing = `${model.training ? 'Learning' : 'Paused'} on ${model.backend}`;
  showState(status.problem ? `Not ready: ${status.problem}` : doing, Boolean(status.problem));
  // Without this, a new device that sorts first would take the place of the one being looked at.
  if (device !== undefined) window.history.replaceState(null, '', addressOf({model: model.name, device, column}));
  offer('model', status.models.map(({name}) => name), model.name);
  offer('device', devices, device);
  offer('column', model.columns, column);
  setText('trace-title', device === undefined ? 'Waiting for data' : `${column} of ${device}`);
  setText('trace-note', note);
  drawTrace(trace, WORDS[model.task].predicted);
  showFigures(model);
  showAlerts(model);
}

async function poll() {
  clearTimeout(timer);
  const own = ++polls;
  const address = location.hash;
  const [outcome] = await Promise.allSettled([load()]);
  if (own !== polls) return;
  if ([401, 403].includes(outcome.reason?.status)) {
    showPage(false);
    showState('Signed out', true);
    setText('refusal', sessionStorage.getItem('token') ? outcome.reason.message : '');
    element('token').focus();
    return;
  }
  timer = setTimeout(poll, POLL_MILLISECONDS);
  if (outcome.status === 'rejected') showState('The service does not answer; trying again', true);
  else if (address === location.hash) show(outcome.value);
}

/** @param {Record<string, string>} choice */
function choose(choice) {
  location.hash = addressOf(choice);
}

element('model').onchange = ({target}) => choose({model: target.value});
element('device').onchange = ({target}) => choose({...chosen(), device: target.value});
element('column').onchange = ({target}) => choose({...chosen(), column: target.value});
element('find').onsubmit = (event) => {
  event.preventDefault();
  const device = element('name').value.trim();
  if (device) choose({...chosen(), device});
  event.target.reset();
};
element('sign-in').onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem('token', element('token').value.trim());
  event.target.reset();
  poll();
};
window.onhashchange = poll;
poll();
