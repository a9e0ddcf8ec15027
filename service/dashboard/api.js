// Calls the public API, gently: few requests at once, and an answer is reused for longer the more it cost.

const TOKEN = "recallwatch.token";
const MOST_AT_ONCE = 4;
const TIMEOUT_MS = 60_000;
const LEAST_LIFE_MS = 2500;
const LONGEST_LIFE_MS = 60_000;
const LIFE_PER_COST = 10;

const answers = new Map();
const waiting = [];
let running = 0;

/** Set while the server runs in memory. */
export let serverNotice = null;

export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether the server is away, rather than refusing this one request. */
  get isOutage() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function setToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
  answers.clear();
}

export const modelPath = (...parts) => `v1/models/${parts.map(encodeURIComponent).join("/")}`;

export function get(path, parameters = {}, leastLife = LEAST_LIFE_MS) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  const url = pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
  for (const [known, { expires }] of answers) if (expires < performance.now()) answers.delete(known);
  if (!answers.has(url)) {
    const answer = { expires: Infinity };
    answer.body = inTurn(async () => {
      const started = performance.now();
      answer.expires = started + TIMEOUT_MS;
      const body = await request(url, {});
      const life = Math.min(LIFE_PER_COST * (performance.now() - started), LONGEST_LIFE_MS);
      answer.expires = performance.now() + Math.max(life, leastLife);
      return body;
    });
    answer.body.catch(() => (answer.expires = 0));
    answers.set(url, answer);
  }
  return answers.get(url).body;
}

export const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });

async function inTurn(work) {
  if (running < MOST_AT_ONCE) running += 1;
  else await new Promise((proceed) => waiting.push(proceed));
  try {
    return await work();
  } finally {
    // The newest first: older requests may be for a view that has been left.
    if (waiting.length) waiting.pop()();
    else running -= 1;
  }
}

async function request(url, options) {
  const headers = options.body ? { "content-type": "application/json" } : {};
  if (hasToken()) headers.authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  let response;
  try {
    response = await fetch(url, { ...options, headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  } catch {
    throw new ApiError(0, "The server cannot be reached");
  }
  const body = await response.json().catch(() => null);
  if (!response.ok) throw new ApiError(response.status, body?.detail ?? `The server answered ${response.status}`);
  if (body === null) throw new ApiError(0, "The server's answer could not be read");
  serverNotice = body.durable === false ? body.notice : null;
  return body;
}
