// Draws the page's charts with Chart.js.

/** @typedef {{time: number, actual: ?number, predicted: ?number, lower: ?number, upper: ?number, alert?: number}} Point */
/** @typedef {{label: string, from: number, to: number}} Trouble the time of an incident */

const SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
const TICK_STEPS = [10, 100, SECOND, 2 * SECOND, 5 * SECOND, 15 * SECOND, 30 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE,
  HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 28 * DAY];

/** @param {string} name of a variable in the style sheet */
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/**
 * In local time, as finely as ticks that are `step` apart need.
 * @param {number} time
 * @param {number} step
 */
export function timeText(time, step = SECOND) {
  const date = new Date(time);
  if (step >= DAY) return date.toLocaleDateString([], {month: 'short', day: 'numeric', ...(step > DAY ? {year: 'numeric'} : {weekday: 'short'})});
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], {
    ...(today ? {} : {month: 'short', day: 'numeric'}),
    hour: '2-digit', minute: '2-digit', hourCycle: 'h23',
    ...(step < MINUTE ? {second: '2-digit'} : {}),
    ...(step < SECOND ? {fractionalSecondDigits: 2} : {}),
  });
}

/** Puts ticks on round local times. @param {object} axis */
function placeTimeTicks(axis) {
  const least = (axis.max - axis.min) / Math.max(2, axis.chart.width / 110);
  const step = TICK_STEPS.find((each) => each >= least) ?? least;
  const offset = new Date(axis.max).getTimezoneOffset() * MINUTE;
  axis.timeStep = step;
  axis.ticks = [];
  if (!axis.chart.data.datasets.some(({data}) => data.length)) return;
  for (let value = Math.ceil((axis.min - offset) / step) * step + offset; value <= axis.max; value += step) {
    axis.ticks.push({value});
  }
}

/** @param {{dataset: object, formattedValue: string}} item */
const tooltipLine = ({dataset, formattedValue}) => `${dataset.fill === '+1' ? 'Upper end' : dataset.label}: ${formattedValue}`;

/** The legend's entries, as plain blocks in the present colours. @param {object} chart */
const swatches = (chart) => Chart.defaults.plugins.legend.labels.generateLabels(chart).map((entry) => ({
  ...entry, fontColor: color('quiet'), lineWidth: 0, fillStyle: entry.strokeStyle,
}));

/** Shades the times of incidents, and draws a line where the forecast begins. */
const backdrop = {
  id: 'backdrop',
  /** @param {object} chart */
  beforeDatasetsDraw({ctx, chartArea: {left, right, top, bottom}, scales: {x}, troubles = [], now}) {
    const at = (time) => Math.min(Math.max(x.getPixelForValue(Math.min(time, x.max)), left), right);
    ctx.save();
    ctx.font = `11px ${Chart.defaults.font.family}`;
    const shown = troubles.filter(({from, to}) => to >= x.min && from <= x.max);
    ctx.beginPath();  // as one shape, so that those that overlap are no darker
    for (const {from, to} of shown) ctx.rect(at(from), top, Math.max(at(Math.min(to, now)) - at(from), 2), bottom - top);
    ctx.fillStyle = color('trouble');
    ctx.fill();
    ctx.fillStyle = color('quiet');
    if (now < x.max) ctx.fillRect(at(now), top, 1, bottom - top);
    ctx.fillStyle = color('bad');
    shown.slice(0, 3).forEach(({label, from, to}, row) => {
      const width = ctx.measureText(label).width + 4;
      ctx.fillText(label, Math.max(Math.min(at(from) + 4, at(Math.min(to, now)) - width), left), top + 13 * (row + 1));
    });
    ctx.restore();
  },
};

const grid = {color: () => color('line'), drawBorder: false, drawTicks: false};
const ticks = {color: () => color('quiet'), padding: 6, maxRotation: 0};

/**
 * @param {string} id of the canvas
 * @param {object[]} datasets
 * @param {object} y options of the vertical axis
 */
function makeChart(id, datasets, y) {
  const named = (label, data) => data.datasets[label.datasetIndex].data.length > 0 && label.text !== 'Lower end';
  return new Chart(id, {
    type: 'line',
    plugins: [backdrop],
    data: {datasets: datasets.map((dataset) => ({data: [], pointRadius: 0, borderWidth: 1.75, ...dataset}))},
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: {mode: 'nearest', axis: 'x', intersect: false},
      scales: {
        x: {
          type: 'linear', bounds: 'data', grid, afterBuildTicks: placeTimeTicks,
          ticks: {...ticks, callback(time) { return timeText(time, this.timeStep); }},
        },
        y: {grid, ticks: {...ticks, maxTicksLimit: 7}, ...y},
      },
      plugins: {
        legend: {
          display: datasets.length > 1, align: 'end', onClick: null,
          labels: {filter: named, generateLabels: swatches, boxWidth: 16, boxHeight: 6, padding: 8},
        },
        tooltip: {callbacks: {title: ([first]) => first && timeText(first.parsed.x), label: tooltipLine}},
      },
    },
  });
}

/** @param {string} line @param {string} area */
const paint = (line, area = line) => ({borderColor: () => color(line), backgroundColor: () => color(area)});

/** Gives the bands only so much room, since a wide one would flatten the lines. @param {object} axis */
function fitToLines(axis) {
  const lines = axis.chart.data.datasets.filter(({borderWidth}) => borderWidth > 0);
  const values = lines.flatMap(({data}) => data.map(({y}) => y)).filter(Number.isFinite);
  const least = Math.min(...values), most = Math.max(...values), room = (most - least) / 2;
  if (room > 0) Object.assign(axis, {min: Math.max(axis.min, least - room), max: Math.min(axis.max, most + room)});
}

Chart.defaults.font.family = 'system-ui, sans-serif';

/** @param {string} shade */
const band = (shade) => [
  {label: 'Interval', ...paint(shade), borderWidth: 0, fill: '+1'},
  {label: 'Lower end', ...paint('band'), borderWidth: 0},
];
const trace = makeChart('trace', [
  {label: 'Alert', ...paint('bad'), showLine: false, pointRadius: 5},
  {label: 'Actual', ...paint('text'), borderWidth: 1.25},
  {label: 'Forecast', ...paint('forecast'), borderWidth: 2},
  {label: 'Ahead', ...paint('forecast', 'card'), borderDash: [5, 3]},
  {label: 'Same time yesterday', ...paint('yesterday'), borderWidth: 1.25, borderDash: [3, 2]},
  ...band('band'),
  ...band('core'),
], {grace: '4%', afterDataLimits: fitToLines});
const [alerts, actual, predicted, future, yesterday, ...bandEnds] = trace.data.datasets;

const steps = new Chart('steps', {
  type: 'bar',
  data: {datasets: [{data: [], borderRadius: 3, backgroundColor: ({raw}) => color(raw?.ratio > 1 ? 'yesterday' : 'forecast')}]},
  options: {
    animation: false,
    maintainAspectRatio: false,
    parsing: {xAxisKey: 'label', yAxisKey: 'ratio'},
    scales: {
      x: {grid: {display: false}, ticks: {...ticks, padding: 0, font: {size: 10}}},
      y: {
        suggestedMax: 1, grid: {...grid, color: ({tick}) => color(tick?.value === 1 ? 'quiet' : 'line')},
        ticks: {...ticks, maxTicksLimit: 5, callback: (value) => value === 1 ? 'Baseline' : value},
      },
    },
    plugins: {
      legend: {display: false},
      tooltip: {callbacks: {label: ({raw}) => `${raw.ratio.toFixed(2)} times the error of ${raw.baseline}`}},
    },
  },
});

const [loss, throughput] = ['loss', 'throughput'].map(
  (id) => makeChart(id, [{label: id, ...paint('forecast', 'band'), fill: 'origin'}], {beginAtZero: true, grace: '10%'}));

/** Empties the large chart. @param {string} predictedLabel @param {Trouble[]} troubles @param {number} now */
function begin(predictedLabel, troubles, now) {
  for (const dataset of trace.data.datasets) dataset.data = [];
  predicted.label = predictedLabel;
  Object.assign(trace, {troubles, now});
}

/**
 * @param {{past: Point[], ahead: Point[]}} points
 * @param {string} predictedLabel
 * @param {Trouble[]} troubles
 */
export function drawTrace({past: all, ahead}, predictedLabel, troubles) {
  const past = all.filter(({time}) => time !== null).slice(-Math.max(60, Math.floor(innerWidth / 6)));  // as many as can be told apart
  const line = (points, key) =>
    points.some((point) => point[key] !== null) ? points.map((point) => ({x: point.time, y: point[key]})) : [];
  const latest = past.slice(-1).map(({time, actual}) => ({time, predicted: actual}));
  begin(predictedLabel, past.length ? troubles : [], past.at(-1)?.time);
  alerts.data = past.filter(({alert}) => alert).map((point) => ({x: point.time, y: point.actual ?? point.predicted}));
  actual.data = line(past, 'actual');
  predicted.data = line(past, 'predicted');
  actual.pointRadius = predicted.pointRadius = past.length < 30 ? 2 : 0;
  future.data = ahead.length ? line([...latest, ...ahead], 'predicted') : [];
  bandEnds[0].data = line([...past, ...ahead], 'upper');
  bandEnds[1].data = line([...past, ...ahead], 'lower');
  trace.update();
}

/**
 * Each line is a list of {x, y}.
 * @param {{past: object[], forecast: object[], yesterday: object[], bands: {label: string, lower: object[], upper: object[]}[]}} lines
 * @param {Trouble[]} troubles
 */
export function drawDays(lines, troubles) {
  begin('Forecast', troubles, lines.past.at(-1)?.x);
  actual.data = lines.past;
  actual.pointRadius = 0;
  predicted.data = lines.forecast;
  predicted.pointRadius = lines.forecast.length < 4 ? 3 : 0;
  yesterday.data = lines.yesterday.some(({y}) => y !== null) ? lines.yesterday : [];
  lines.bands.forEach(({label, lower, upper}, i) => {
    Object.assign(bandEnds[2 * i], {label, data: upper});
    bandEnds[2 * i + 1].data = lower;
  });
  trace.update();
}

/** @param {{label: string, ratio: number, baseline: string}[]} bands of steps ahead */
export function drawSteps(bands) {
  steps.data.labels = bands.map(({label}) => label);
  steps.data.datasets[0].data = bands;
  steps.update();
}

/** @param {{time: number, loss: ?number, rate: ?number}[]} history */
export function drawHistory(history) {
  for (const [chart, key] of [[loss, 'loss'], [throughput, 'rate']]) {
    chart.data.datasets[0].data = history.map((entry) => ({x: entry.time, y: entry[key]}));
    chart.update();
  }
}
