// A model's rules, and its timeline.

import { h } from "../dom.js";
import { ago, sentence } from "../format.js";
import { action, lockNote, whyLocked } from "../forms.js";
import { TEXT, badge, blank, card, figure, link, muted, notice, row, table } from "../parts.js";
import { describeRule, groupName, watchesData, writerOf } from "../rules.js";
import { go, onTab } from "../view.js";
import { getTimeline, modelMute, muteButtons, muteWords, noteButton, timelineList } from "./timeline.js";

export async function alertsSection(context) {
  const { access, alerts, view } = context;
  const { timeline } = await getTimeline(context, { window: "all" });
  const mute = modelMute(alerts);
  const name = (alert) => [
    link(onTab(view, "alerts", { rule: alert.name }), alert.name),
    h("div", { class: "muted" }, ruleWords(alert, access), alert.muted && " · muted"),
  ];
  const whose = ({ rule, groups }) => groups.length > 0 && h("div", null, muted(groupName(rule, groups[0].group)));
  return [
    row(
      // Anyone may draft a rule and backtest it.
      action("New rule", null, () => go(onTab(view, "alerts", { edit: "1" })), "primary"),
      muteButtons(context),
      noteButton(context),
      lockNote(whyLocked(access)),
    ),
    mute && notice(muteWords(mute), "info"),
    card(
      "Rules",
      null,
      alerts.length
        ? table("Rules", [["Rule", name], ...stateColumns((alert) => alert.rule, whose)], alerts)
        : blank("nothing watches this model"),
    ),
    card("Timeline", "The latest first", timelineList(context, timeline)),
  ];
}

export function ruleWords({ name, rule, default: builtIn }, access) {
  const origin = access.declared_rules.includes(name) ? " (from the config file)" : builtIn ? " (built in)" : "";
  return describeRule(rule) + origin;
}

export function stateColumns(ruleOf, whose = () => null) {
  const state = (one) => [badge(one.state), one.reason && h("div", { class: "muted" }, sentence(one.reason))];
  const value = (one) => [figure(one.value, one.reason, writerOf(ruleOf(one))), one.value != null && whose(one)];
  return [
    ["State", state, TEXT],
    ["Since", ({ since }) => since && ago(since)],
    ["Value", (one) => !watchesData(ruleOf(one)) && value(one)],
    ["Usual", ({ baseline }) => baseline && figure(baseline.value)],
  ];
}
