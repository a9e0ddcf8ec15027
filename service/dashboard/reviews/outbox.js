// Delivers a reviewer's answers. Each is stored first, and is sent again until the server has taken it.

import { ApiError, modelPath, newKey, post } from "../api.js";
import { redraw } from "../parts.js";
import { load, loadAll, remove, save } from "./storage.js";

// Long enough to undo a slip before it is sent. It also keeps the figures from moving in step with one answer.
const HOLD_MS = 3000;
const RETRY_MS = 3000;

const timers = new Map(); // by model
const inFlight = new Set(); // the names of the answers that are being sent

// One record for each answer, so that two tabs cannot overwrite each other's.
const nameOf = ({ model, className, id }) => ["answer", model, className ?? null, id];
const isCurrent = (answer) => load(nameOf(answer))?.key === answer.key;

/** Returns the model's answers that the server has not taken. One whose last try failed has a `failure`. */
export const unsentAnswers = (model) => loadAll(["answer", model]);

/** Such an answer waits for the reviewer, since each further try would count as another rejected row. */
export const isRejected = ({ failure }) => failure?.status === 422;

/** Queues {model, className, id, label, replaces}. One that `replaces` is no disagreement between reviewers. */
export function queueAnswer(answer) {
  save(nameOf(answer), { ...answer, key: newKey(), isTried: false, failure: null, dueAt: Date.now() + HOLD_MS });
  sendAnswers(answer.model);
}

/** Takes an answer back, and returns whether that was possible. It is not once the server may have it. */
export function withdrawAnswer(review) {
  const answer = load(nameOf(review));
  // A correction has taken the place of the first answer, which may never have arrived.
  const isHeld = Boolean(answer) && !answer.isTried && !answer.replaces;
  if (isHeld) remove(nameOf(review));
  return isHeld;
}

export const discardAnswer = (answer) => remove(nameOf(answer));

/** Sends the model's answers that are due, and goes on until none is left. */
export function sendAnswers(model, isLeaving = false) {
  clearTimeout(timers.get(model));
  // A correction waits for the answer that it corrects, since the label that arrives later wins.
  const waiting = unsentAnswers(model).filter((one) => !isRejected(one) && !inFlight.has(String(nameOf(one))));
  // An answer that is due later than any wait was queued before the clock was set back.
  const isDue = ({ dueAt }) => isLeaving || dueAt <= Date.now() || dueAt > Date.now() + Math.max(HOLD_MS, RETRY_MS);
  const later = waiting.filter((answer) => !isDue(answer));
  waiting.filter(isDue).forEach(send);
  const next = Math.min(...later.map(({ dueAt }) => dueAt));
  timers.set(model, later.length > 0 && setTimeout(() => sendAnswers(model), next - Date.now()));
}

async function send(answer) {
  const { model, id, label, replaces, key } = answer;
  inFlight.add(String(nameOf(answer)));
  save(nameOf(answer), { ...answer, isTried: true });
  try {
    const path = modelPath(model, "labels") + (replaces ? "?replace=true" : "");
    await post(path, [{ id, label }], { headers: { "idempotency-key": key }, keepalive: true });
    if (isCurrent(answer)) remove(nameOf(answer));
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const failure = { message: error.message, status: error.status };
    if (isCurrent(answer)) save(nameOf(answer), { ...answer, isTried: true, failure, dueAt: Date.now() + RETRY_MS });
  } finally {
    inFlight.delete(String(nameOf(answer)));
  }
  sendAnswers(model);
  if (!document.hidden) redraw();
}

function sendAll() {
  for (const model of [...timers.keys()]) sendAnswers(model, true);
}

// A hidden page may be closed with no further event.
document.addEventListener("visibilitychange", () => document.hidden && sendAll());
addEventListener("pagehide", sendAll);
