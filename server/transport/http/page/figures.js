// How a model is doing as a whole.

import {drawHistory, drawSteps, timeText} from './charts.js';
import {deviceLink, element, fillList, make, numberText, setText} from './page.js';
import {Panel, ask, modelPath} from './service.js';

const POLLS_KEPT = 300;
const LEAST_SECONDS = 0.5;  // over which a rate is taken
const WORDS = {
  forecast: {error: 'Error vs best baseline', score: 'Within interval'},
  regress: {error: 'Error vs mean label', score: 'Loss'},
  classify: {error: 'Error vs commonest', score: 'Accuracy'},
  next_token: {error: 'Surprise vs unigram', score: 'Loss'},
};
const BASELINES = {last_value: 'last value', yesterday: 'yesterday', last_week: 'last week'};

/** @type {Map<string, {time: number, uptime: number, samples: number, loss: ?number, rate: ?number}[]>} by model */
const histories = new Map();

/** @param {{uptime: number, models: object[]}} status */
export function record({uptime, models}) {
  for (const {name, samples, loss} of models) {
    const history = histories.get(name) ?? [];
    const before = history.at(-1);
    // A restart or a rollback takes a count back.
    const continues = before && uptime > before.uptime && samples >= before.samples;
    if (continues && uptime - before.uptime < LEAST_SECONDS) continue;
    const rate = continues ? (samples - before.samples) / (uptime - before.uptime) : null;
    histories.set(name, [...history.slice(1 - POLLS_KEPT), {time: Date.now(), uptime, samples, loss, rate}]);
  }
}

/** @param {{incidents?: {open: number}, recent?: {skill_by_step?: object[]}}} status */
function showDetails({incidents, recent}) {
  setText('open-count', numberText(incidents?.open ?? null));
  element('open-count').classList.toggle('bad', incidents?.open > 0);
  const bands = (recent?.skill_by_step ?? []).filter(({skill}) => skill?.best_baseline);
  element('steps-card').hidden = bands.length === 0;
  drawSteps(bands.map(({first_step: first, last_step: last, skill}) => ({
    label: first === last ? `${first}` : `${first}–${last}`, ratio: skill.mae_ratio, baseline: BASELINES[skill.best_baseline],
  })));
}

const details = new Panel(1000, (model) => ask(modelPath(model)), showDetails, () => showDetails({}));

/** @param {object} model as /live/status has it */
export function updateFigures(model) {
  const history = histories.get(model.name);
  const {rate} = history.at(-1);
  const words = WORDS[model.task];
  const digits = {maximumSignificantDigits: 3};
  setText('rate', numberText(rate, {maximumFractionDigits: rate < 10 ? 1 : 0}));
  setText('devices', numberText(model.devices));
  setText('samples', numberText(model.samples, model.samples < 1e7 ? {} : {notation: 'compact', ...digits}));
  const ratio = model.task === 'forecast' ? model.mae_ratio : model.error_ratio;
  setText('error-label', model.mae_ratio === null ? words.error : `Error vs ${BASELINES[model.best_baseline]}`);
  setText('error', numberText(ratio, {maximumSignificantDigits: 2}));
  element('error').classList.toggle('good', ratio !== null && ratio < 1);
  setText('score-label', words.score);
  const share = model.task === 'forecast' ? model.coverage : model.accuracy;
  setText('score', words.score === 'Loss' ? numberText(model.loss, digits) : numberText(share, {style: 'percent'}));
  drawHistory(history);
  fillList('alerts', model.alerts, (alert) => alert, ({device, time, anomaly}) => make('li', {},
    make('time', {}, timeText(time)), deviceLink(device), make('span', {className: 'bad', title: 'Anomaly score'}, anomaly.toFixed(2))));
  details.update(model.name);
}
