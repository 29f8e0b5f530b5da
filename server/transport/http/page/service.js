// Asks the service, and keeps each part of the page up to date with its answers.

const PATIENCE_MILLISECONDS = 10000;
// After an answer, a panel rests for at least this many times as long as it took.
const REST = 5;

class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason.trim());
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {{query?: Record<string, unknown>, method?: string, body?: object}} request what is empty in `query` is left out
 * @returns {Promise<any>}
 */
export async function ask(path, {query = {}, method = 'GET', body} = {}) {
  const token = sessionStorage.getItem('token');
  const response = await fetch(`${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`, {
    method,
    headers: {...(token && {Authorization: `Bearer ${token}`}), ...(body && {'Content-Type': 'application/json'})},
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get('Content-Type')?.startsWith('application/json');
  throw new Refusal(response.status, isJson ? (await response.json()).error : await response.text());
}

/** @param {...string} levels the model's name, and those under it */
export const modelPath = (...levels) => `api/v1/models/${levels.map(encodeURIComponent).join('/')}`;

/** @param {Error} error */
export const reasonOf = (error) => error instanceof Refusal ? error.message : 'The service does not answer.';

/** @template Question, Answer */
export class Panel {
  #asked = '';
  #turn = 0;
  #due = 0;

  /**
   * @param {number} period in milliseconds
   * @param {(question: Question) => Promise<Answer>} load changes nothing, since a later one may overtake it
   * @param {(answer: Answer, question: Question) => void} show
   * @param {(reason: string, question: Question) => void} fail
   */
  constructor(period, load, show, fail) {
    Object.assign(this, {period, load, show, fail});
  }

  /** Asks at once if the question is new, and otherwise if it is time to. @param {Question} question */
  async update(question) {
    const asked = JSON.stringify(question), began = performance.now();
    if (asked === this.#asked && began < this.#due) return;
    const own = ++this.#turn;
    this.#asked = asked;
    this.#due = Infinity;
    const [outcome] = await Promise.allSettled([this.load(question)]);
    if (own !== this.#turn) return;
    this.#due = began + Math.max(this.period, REST * (performance.now() - began));
    if (outcome.status === 'fulfilled') this.show(outcome.value, question);
    else this.fail(reasonOf(outcome.reason), question);
  }

  /** Asks the last question again, now. */
  async refresh() {
    this.#due = 0;
    await this.update(JSON.parse(this.#asked));
  }
}
