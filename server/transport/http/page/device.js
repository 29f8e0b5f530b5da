// The chart of one device: its last days and its whole forecast, or its latest samples.

import {drawDays, drawTrace} from './charts.js';
import {choose, chosen, element, offer, press, setText} from './page.js';
import {Panel, ask, modelPath} from './service.js';

const DAY = 86400000;
const NO_TRACE = {past: [], ahead: []};
const TASKS = {
  forecast: {column: 'Value', predicted: 'Forecast', note: 'Each value beside the forecast that was given before it arrived.'},
  regress: {column: 'Label', predicted: 'Prediction', note: 'The prediction for each sample.'},
  classify: {column: 'Class', predicted: 'Probability', note: 'The probability of this class for each sample.'},
  next_token: {column: 'Value', predicted: 'Surprise', note: 'How unexpected each sample was, in nats a token.'},
};

/** @typedef {{model: string, task: string, device: string, column: string, span?: string}} Question */
/** @typedef {{x: number, y: ?number}} XY */

/** Where the API is off, or a path cannot hold the device's name, the chart does without it. @param {Promise<object>} answer */
const ifGiven = (answer) => answer.catch((error) => {
  if (![403, 404].includes(error.status)) throw error;
});

/** @param {Question} question */
async function load({model, task, device, column, span}) {
  const [detail, {incidents} = {incidents: []}] = await Promise.all([
    task === 'forecast' ? ifGiven(ask(modelPath(model, 'devices', device))) : undefined,
    ifGiven(ask(modelPath(model, 'incidents'), {query: {device}})),
  ]);
  const times = detail?.history?.times ?? [];
  const hasDays = Date.parse(times.at(-1)) - Date.parse(times[0]) >= DAY / 2;
  if (hasDays && span !== 'samples') return {hasDays, incidents, detail};
  return {hasDays, incidents, trace: await ask('live/trace', {query: {model, device, column}})};
}

/**
 * What was seen at the same time of day as each of `times`, on the last day that has been seen.
 * @param {XY[]} past @param {number} step between its points @param {number[]} times
 */
function sameTimeYesterday(past, step, times) {
  const newest = past.at(-1).x, lastDay = past.filter(({x}) => x >= newest - DAY - step);
  return times.map((time) => {
    const then = time - DAY * Math.max(1, Math.ceil((time - newest - step / 2) / DAY));
    return {x: time, y: lastDay.find(({x}) => Math.abs(x - then) <= step / 2)?.y ?? null};
  });
}

/** @param {{history: object, latest: ?object}} detail @param {string} column @param {number} days */
function linesOf({history, latest}, column, days) {
  const along = (times, values = []) => values.slice(0, times.length).map((y, i) => ({x: times[i], y}));
  const past = along(history.times.map(Date.parse), history.values[column]);
  const times = (latest?.forecast_times ?? []).map(Date.parse);
  const {value, lower, upper, quantiles = {}} = latest?.forecast?.[column] ?? {};
  const levels = Object.keys(quantiles).sort((a, b) => a - b), inner = Math.floor(levels.length / 2) - 1;
  const [low, high] = [levels[inner], levels.at(-1 - inner)];
  return {
    past: past.filter(({x}) => x > past.at(-1).x - days * DAY),
    yesterday: past.length ? sameTimeYesterday(past, 1000 * history.step_seconds, times) : [],
    forecast: along(times, value),
    bands: [
      {label: 'Interval', lower: along(times, lower), upper: along(times, upper)},
      inner < 0 ? {label: '', lower: [], upper: []} :
        {label: `Quantiles ${low} to ${high}`, lower: along(times, quantiles[low]), upper: along(times, quantiles[high])},
    ],
  };
}

/** @param {{hasDays: boolean, incidents: object[], detail?: object, trace?: object}} answer @param {Question} question */
function show({hasDays, incidents, detail, trace}, {task, device, column, span}) {
  setText('trace-title', `${column} of ${device}`);
  const troubles = incidents.filter(({marked_false}) => !marked_false).map(({kind, input, started, time, resolved}) => ({
    label: `${input} ${kind.replace('_', ' ')}`.trim(),
    from: Date.parse(started ?? time),
    to: resolved ? Date.parse(resolved) : Infinity,
  }));
  element('spans').hidden = !hasDays;
  if (trace) {
    press('spans', 'samples');
    setText('trace-note', TASKS[task].note);
    return drawTrace(trace, TASKS[task].predicted, troubles);
  }
  const week = span ? span === 'week' : innerWidth > 800;
  press('spans', week ? 'week' : 'days');
  setText('trace-note', detail.latest?.stale ? 'The device is overdue, so this forecast is stale and its interval has been widened.' : '');
  drawDays(linesOf(detail, column, week ? 7 : 2), troubles);
}

/** @param {string} note @param {{device?: string}} question */
function showNothing(note, {device}) {
  setText('trace-title', device ?? 'Waiting for data');
  element('spans').hidden = true;
  setText('trace-note', note);
  drawTrace(NO_TRACE, 'Forecast', []);
}

const panel = new Panel(500, async (question) => question.device && load(question),
  (answer, question) => answer ? show(answer, question) : showNothing(question.note, question), showNothing);

/** @param {{name: string, task: string, columns: string[], rejected: number}} model */
export function updateDevice({name, task, columns, rejected}) {
  const {device, span, column: wanted} = chosen();
  const column = columns.includes(wanted) ? wanted : columns[0];
  offer('column', columns, column);
  element('column-choice').hidden = columns.length < 2;
  setText('column-label', TASKS[task].column);
  const note = `No sample has been accepted.${rejected ? ` ${rejected} have been rejected; the log says why.` : ''}`;
  panel.update(device ? {model: name, task, device, column, span} : {note});
}

element('column').onchange = ({target}) => choose({column: target.value});
for (const span of element('spans').children) span.onclick = () => choose({span: span.value});
