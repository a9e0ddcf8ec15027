// The reviews that this browser has drawn for one model and class, and how far the reviewer has got with them.

import { ApiError, change, get, modelPath, newKey } from "../api.js";
import { queueAnswer, withdrawAnswer } from "./outbox.js";
import { load, save } from "./storage.js";

// A few minutes' work. Reviews that are drawn and then left count against the estimate.
export const BATCH_SIZE = 20;
const MOST_UNDONE = 2 * BATCH_SIZE; // steps, which reach back into the batch before

const checked = new Set(); // the batches that have been checked against the server since the page was loaded

/**
 * A review is {id, url, expiresAt, scope}, where `scope` has the filters that it was drawn with. It has `sent`, a
 * label, if it was answered and then undone too late to take the answer back. A step is {review, label}, with no label
 * for a skip. The state is read anew each time, since another tab may be working on it too.
 */
export class Batch {
  constructor(model, className) {
    Object.assign(this, { model, className, name: ["batch", model, className ?? null] });
  }

  get state() {
    const { todo = [], skipped = [], steps = [], ...rest } = load(this.name) ?? {};
    // An expired review may be with someone else by now.
    const isHeld = ({ expiresAt }) => Date.parse(expiresAt) > Date.now();
    const recent = steps.filter(({ review }) => isHeld(review)).slice(-MOST_UNDONE);
    return { ...rest, todo: todo.filter(isHeld), skipped: skipped.filter(isHeld), steps: recent };
  }

  #update(changesOf) {
    const { state } = this;
    save(this.name, { ...state, ...changesOf(state) });
  }

  /** Draws reviews, and returns the server's warnings. A draw whose reply was lost is repeated, not made again. */
  async draw(scope) {
    const request = this.state.request ?? { key: newKey(), scope };
    this.#update(() => ({ request }));
    const [body, headers] = [{ ...request.scope, count: BATCH_SIZE }, { "idempotency-key": request.key }];
    const drawn = await change("POST", modelPath(this.model, "reviews"), body, headers).catch((error) => {
      if (error instanceof ApiError && !error.isOutage) this.#update(() => ({ request: null }));
      throw error;
    });
    const fresh = drawn.reviews.map(({ id, url }) => ({ id, url, expiresAt: drawn.expires_at, scope: request.scope }));
    this.#update(({ todo }) => ({ request: null, todo: [...todo.filter((one) => !among(fresh, one)), ...fresh] }));
    return drawn.warnings;
  }

  /** Drops the reviews that are no longer open, as when their events were deleted while the page was closed. */
  async check() {
    if (checked.has(String(this.name))) return;
    const { todo, skipped } = this.state;
    const stored = [...todo, ...skipped].filter(({ sent }) => sent === undefined);
    const replies = await Promise.all(stored.map(({ scope }) => get(modelPath(this.model, "reviews"), scope)));
    const closed = stored.filter((review, at) => !among(replies[at].reviews, review));
    const open = (reviews) => reviews.filter((review) => !among(closed, review));
    // Saving also erases the ids of expired reviews from the browser.
    if (load(this.name)) this.#update((state) => ({ todo: open(state.todo), skipped: open(state.skipped) }));
    checked.add(String(this.name));
  }

  /** With no label, the review is skipped. One that has an answer already then keeps it. */
  answer(review, label) {
    const isAnswered = review.sent !== undefined;
    if (label !== undefined) queueAnswer({ ...this.#addressOf(review), label, replaces: isAnswered });
    this.#update(({ todo, skipped, steps }) => ({
      todo: todo.filter(({ id }) => id !== review.id),
      skipped: label === undefined && !isAnswered ? [...skipped, review] : skipped,
      steps: [...steps, { review, label }],
    }));
  }

  /** Returns to the review before. A sent answer is not retracted, as that would erase the id's other labels too. */
  undo() {
    this.#update(({ todo, skipped, steps }) => {
      if (!steps.length) return {};
      const { review, label } = steps.at(-1);
      const stands = label !== undefined && !withdrawAnswer(this.#addressOf(review));
      const others = (reviews) => reviews.filter(({ id }) => id !== review.id);
      const reopened = stands ? { ...review, sent: label } : review;
      return { todo: [reopened, ...others(todo)], skipped: others(skipped), steps: steps.slice(0, -1) };
    });
  }

  /** The steps that skipped them go too, so that no undo can reopen one without its later answer. */
  reopenSkipped() {
    this.#update(({ todo, skipped, steps }) => ({
      todo: [...todo, ...skipped],
      skipped: [],
      steps: steps.filter(({ review }) => !among(skipped, review)),
    }));
  }

  #addressOf({ id }) {
    return { model: this.model, className: this.className, id };
  }
}

const among = (reviews, { id }) => reviews.some((review) => review.id === id);
