// The one review that is on show, with its buttons and keys. It is drawn at once, with no wait for the server.

import { ApiError } from "../api.js";
import { h, show } from "../dom.js";
import { count, plural, sentence } from "../format.js";
import { card, notice, redraw, row, warnings } from "../parts.js";
import { BATCH_SIZE } from "../reviews/batch.js";
import { discardAnswer, isRejected, queueAnswer, unsentAnswers } from "../reviews/outbox.js";
import { isStorageFailing } from "../reviews/storage.js";

const DIGIT_KEYS = 9; // the classes after these have no key of their own

let ticks = { of: null }; // the classes that are ticked, and the review that they are of
let lastDraw = { of: null }; // how the latest draw went, and the batch that it was for

/** `desk` has the `batch`, the `scope` of the next draw, the label `names`, and the server's `open` reviews. */
export function reviewDesk(desk) {
  return h("div", { id: "desk", class: "desk stack", tabindex: -1 }, contentOf(desk));
}

function contentOf(desk) {
  const { state } = desk.batch;
  // The next review must be on show before another key can answer for it.
  const repaint = () => {
    const place = document.getElementById("desk");
    if (place?.firstChild.dataset.batch !== String(desk.batch.name)) return;
    const focused = document.activeElement;
    show(place, contentOf(desk));
    if (!focused.isConnected) place.focus({ preventScroll: true });
  };
  const command = (key, text, run, attributes) => {
    // The second click of a double click would answer for the next review.
    const onclick = (event) => event.detail < 2 && (run(repaint), repaint());
    return h("button", { type: "button", onclick, "aria-keyshortcuts": key, ...attributes }, text, keyHint(key));
  };
  const undo = command("U", "Undo", () => desk.batch.undo(), { "aria-disabled": !state.steps.length && "true" });
  const [review] = state.todo;
  const content = review ? reviewCard(desk, state, command, undo) : startCard(desk, state, command, undo);
  const marks = { "data-key": review ? "review" : "start", "data-batch": String(desk.batch.name) };
  return [h("div", marks, content), h("div", { class: "stack", role: "alert" }, deliveryNotices(desk, command))];
}

const keyHint = (key) => key && h("kbd", { "aria-hidden": "true" }, key);

function startCard({ batch, scope }, { skipped, steps }, command, undo) {
  const { isBusy, messages = [] } = lastDraw.of === String(batch.name) ? lastDraw : {};
  const draw = async (repaint) => {
    if (lastDraw.isBusy) return;
    lastDraw = { of: String(batch.name), isBusy: true };
    try {
      const found = await batch.draw(scope);
      lastDraw.messages = batch.state.todo.length ? [] : found;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      lastDraw.messages = [error.message];
    } finally {
      lastDraw.isBusy = false;
    }
    repaint();
    redraw();
  };
  return card(
    steps.length ? "This batch is done" : "Review events",
    null,
    h(
      "p",
      null,
      "Events are drawn at random from this window, favouring those that narrow the estimate most. ",
      "Answer all that you draw, the hard ones too.",
    ),
    h("div", { role: "status" }, warnings(messages)),
    row(
      command("D", `Draw ${BATCH_SIZE} reviews`, draw, { class: "primary", "aria-busy": isBusy && "true" }),
      skipped.length > 0 && command("S", `Return to ${count(skipped.length)} skipped`, () => batch.reopenSkipped()),
      steps.length > 0 && undo,
    ),
  );
}

function reviewCard(desk, { todo, skipped }, command, undo) {
  const { batch, names, open } = desk;
  const [review] = todo;
  const form = names.classes.length && !batch.className ? allClasses : yesOrNo;
  const { question, choices, wordsOf } = form(desk, review, command);
  // The link may have been set since the draw.
  const url = open.find(({ id }) => id === review.id)?.url ?? review.url;
  const opens = { href: url, target: "_blank", rel: "noreferrer", class: "button", "aria-keyshortcuts": "O" };
  const isAnswered = review.sent !== undefined;
  return card(
    question,
    [`${count(todo.length)} left`, skipped.length > 0 && ` · ${count(skipped.length)} skipped`],
    h("p", { class: "item", "aria-live": "polite" }, review.id),
    choices,
    row(
      url && h("a", opens, "Open in your tool", keyHint("O")),
      command("S", isAnswered ? "Keep the answer" : "Skip", () => batch.answer(review)),
      undo,
    ),
    isAnswered && notice(`Your answer “${wordsOf(review.sent)}” stands until you give another.`, "info"),
  );
}

function yesOrNo({ batch, names }, review, command) {
  const { className } = batch;
  const [yes, no] = className ? [{ [className]: true }, { [className]: false }] : [names.positive, names.negative];
  const subject = className ?? (typeof names.positive === "string" && names.positive);
  return {
    question: subject ? `Is this “${subject}”?` : "Is this a positive, which the model should flag?",
    choices: row(
      command("Y", "Yes", () => batch.answer(review, yes), { class: "chosen grow" }),
      command("N", "No", () => batch.answer(review, no), { class: "chosen grow" }),
    ),
    wordsOf: (label) => (JSON.stringify(label) === JSON.stringify(yes) ? "Yes" : "No"),
  };
}

function allClasses({ batch, names }, review, command) {
  const subject = JSON.stringify([batch.name, review.id]);
  if (ticks.of !== subject) ticks = { of: subject, classes: new Set(review.sent) };
  const { classes } = ticks;
  const toggle = (name, at) => {
    const flip = () => classes.delete(name) || classes.add(name);
    return command(at < DIGIT_KEYS && String(at + 1), name, flip, { "aria-pressed": String(classes.has(name)) });
  };
  const submit = () => classes.size && batch.answer(review, [...classes]);
  return {
    question: "Which classes apply?",
    choices: [
      row(names.classes.map(toggle)),
      row(
        command("Y", "These apply", submit, { class: "chosen grow", "aria-disabled": !classes.size && "true" }),
        command("N", "None applies", () => batch.answer(review, []), { class: "chosen grow" }),
      ),
    ],
    wordsOf: (label) => label.join(", ") || "None applies",
  };
}

function deliveryNotices({ batch }, command) {
  const failed = unsentAnswers(batch.model).filter(({ failure }) => failure);
  const rejected = failed.filter(isRejected);
  const words = failed.length > 0 && [
    h("strong", null, `${plural(failed.length, "answer")} not saved yet. `),
    sentence((rejected[0] ?? failed[0]).failure.message),
    rejected.length < failed.length && " This browser keeps every answer, and keeps trying.",
  ];
  return [
    words && notice(words, "bad"),
    rejected.length > 0 &&
      row(
        command(null, "Send again", () => rejected.forEach(queueAnswer)),
        command(null, `Discard ${plural(rejected.length, "rejected answer")}`, () => rejected.forEach(discardAnswer)),
      ),
    isStorageFailing() && notice("This browser's storage is full. Keep this tab open until the batch is done."),
  ];
}

// A key presses the control that shows it.
addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, select, textarea, dialog");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // While another view loads, the desk on show is about to be replaced.
  const controls = document.querySelectorAll('main:not([aria-busy="true"]) #desk [aria-keyshortcuts]');
  const control = [...controls].find((one) => one.getAttribute("aria-keyshortcuts") === event.key.toUpperCase());
  if (!control) return;
  event.preventDefault();
  control.click();
});
