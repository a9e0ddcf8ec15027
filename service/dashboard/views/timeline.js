// What has happened to a model, and the controls that add to it: notes and mutes.

import { change, modelPath } from "../api.js";
import { h } from "../dom.js";
import { moment, onOwnPage, readable } from "../format.js";
import { action, ask, choice, input, textarea, whyLocked } from "../forms.js";
import { blank, link, muted } from "../parts.js";
import { currentView } from "../view.js";

const FIRST_ENTRIES = 12;
const KINDS = {
  firing: "Fired",
  resolved: "Resolved",
  burst: "Burst",
  mix: "Shift of mix",
  mute: "Muted",
  unmute: "Unmuted",
  note: "Note",
  version: "Version",
  threshold: "Threshold",
};
const MUTES = [
  ["30m", "30 minutes"],
  ["2h", "2 hours"],
  ["8h", "8 hours"],
  ["1d", "1 day"],
  ["3d", "3 days"],
  ["7d", "7 days"],
];

const untilReadable = (text) => text.replace(/ until \S+Z/, readable);

/** `shownIds` are the changes of state that the page already tells in full. */
export function timelineList(model, entries, shownIds = []) {
  if (!entries.length) return blank("nothing has happened yet");
  const view = currentView();
  const shown = entries.toReversed().slice(0, view.rows === "all" ? undefined : FIRST_ENTRIES);
  const line = ({ id, kind, time, text, rule, group, muted: silent }) => {
    const isAlert = kind === "firing" || kind === "resolved";
    const words = shownIds.includes(id) ? `${rule} ${KINDS[kind].toLowerCase()}.` : onOwnPage(text, model);
    const page = { model: model.name, tab: "alerts", rule, group, alert: id };
    return h(
      "li",
      { "data-key": id },
      h("span", { class: `badge ${kind}` }, KINDS[kind] ?? kind),
      h(
        "div",
        { class: "grow" },
        // People's own words are shown as they wrote them.
        h("p", { class: "told" }, kind === "note" ? text : kind === "mute" ? untilReadable(text) : words),
        h(
          "p",
          null,
          muted(`${moment(time)} UTC`, silent && " · muted, so nobody was told"),
          isAlert && !shownIds.includes(id) && muted(" · ", link(page, rule)),
        ),
      ),
    );
  };
  return [
    h("ol", { class: "history" }, shown.map(line)),
    shown.length < entries.length && h("p", { class: "more" }, link({ ...view, rows: "all" }, "Show earlier entries")),
  ];
}

export function noteButton({ model, access }) {
  const open = () =>
    ask({
      title: "Add a note",
      content: [
        textarea("What happened?", "text", { required: true, placeholder: "Deployed v8" }),
        input("When (UTC)", "time", "", { type: "datetime-local" }, "Leave it empty for now."),
      ],
      confirm: "Add the note",
      run: async ({ text, time }) => {
        await change("POST", modelPath(model.name, "notes"), { text, time: time ? `${time}:00Z` : undefined });
        return "The note is in the timeline and on the charts.";
      },
    });
  return action("Add a note", whyLocked(access), open);
}

/** For one rule, or with no `name` for all the model's. `mute` is the one in force. */
export function muteButton({ model, access }, name, mute) {
  const path = (whole) => (whole ? modelPath(model.name, "mute") : modelPath(model.name, "alerts", name, "mute"));
  const subject = (whole) => (whole ? `all the rules of ${model.name}` : name);
  const start = () =>
    ask({
      title: `Mute ${subject(!name)}`,
      content: [
        muted(
          "Nobody is told of a firing meanwhile. Rules are still evaluated, and the timeline keeps what they find.",
        ),
        choice("For", "for", MUTES, "2h"),
        textarea("Why (optional)", "note"),
      ],
      confirm: "Mute",
      run: async (values) => {
        await change("POST", path(!name), values);
        return `Muted for ${Object.fromEntries(MUTES)[values.for]}.`;
      },
    });
  const end = () =>
    ask({
      title: `Unmute ${subject(mute.scope === "model")}?`,
      content: h("p", null, "Receivers are told of firings again."),
      confirm: "Unmute",
      run: async () => {
        await change("DELETE", path(mute.scope === "model"));
        return "The mute has ended.";
      },
    });
  const text = `${mute ? "Unmute" : "Mute"}${name ? "" : " all"}`;
  return action(text, whyLocked(access), mute ? end : start);
}

export const muteWords = ({ until, note }) => `Muted until ${moment(until)} UTC${note ? `: ${note}` : "."}`;
