// What waits for a person, with the soonest due first.

import { approve, deny, subjectOf } from "./actions.js";
import { get, now } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { amounts, facts, span, time, words } from "./format.js";
import { linkTo, route } from "./route.js";
import { badge, choice, empty, heading, pager, table, whenLoaded } from "./widgets.js";

/** @typedef {import("./api.js").Ticket} Ticket */
/** @typedef {import("./api.js").Tickets} Tickets */

/** @type {Feed<Tickets>} */
export const openTickets = new Feed(() => get("tickets", { state: "open" }));

/** @type {Record<Ticket["priority"], import("./widgets.js").Tone>} */
const TONES = { low: "idle", medium: "info", high: "warn", critical: "bad" };

/** @returns {import("./route.js").View} */
export function ticketsView() {
  const other = new Feed(() => {
    const { state = "open", cursor } = route().query;
    return get("tickets", { state, cursor });
  });
  /** @returns {Feed<Tickets>} */
  const feed = () => (route().query.state || route().query.cursor ? other : openTickets);

  function render() {
    const { state } = route().query;
    const states = choice("State", "state", [
      ["", "Open"],
      ["approved", "Approved"],
      ["denied", "Denied"],
    ]);
    const none = state ? empty(`No ${state} tickets`, "They are kept for 7 days.") : noTickets();
    return [
      heading("h1", "Tickets", states),
      whenLoaded(feed(), "tickets", ({ tickets, next_cursor }) => [
        tickets.length > 0 ? ticketTable(tickets) : none,
        pager(next_cursor),
      ]),
    ];
  }

  return {
    title: "Tickets",
    get feeds() {
      return feed() === other ? [other] : [];
    },
    render,
  };
}

export function noTickets() {
  return empty(
    "Nothing waits for you",
    "A ceiling, a loop or a rejected provider key opens a ticket.",
  );
}

/** @param {Ticket[]} tickets */
export function ticketTable(tickets) {
  const when = tickets[0].state === "open" ? "Due" : "Decided";
  return table("tickets", ["Subject", "Priority", "Reason", when, "Actions"], tickets.map(row));
}

/** @param {Ticket} ticket */
function row(ticket) {
  const { id, tenant, workflow, upstream, priority, reason, impact, waiting } = ticket;
  const href = tenant && workflow && !upstream ? linkTo({ tenant, workflow }) : "#/upstreams";
  const about = facts(
    upstream ? "upstream" : tenant !== "default" && tenant,
    impact && `${impact} impact`,
    `opened ${time(ticket.opened_at)}`,
  );
  return h(
    "tr",
    { key: id },
    h("td.name", {}, h("a.id", { href }, subjectOf(ticket)), h("small.muted", {}, about)),
    h("td.state", {}, badge(TONES[priority], words(priority))),
    h("td.reason", {}, words(reason), waiting && h("small.rate", {}, "A call is waiting")),
    h("td.due", {}, ticket.decided_at ? time(ticket.decided_at) : due(ticket)),
    h("td.actions", {}, ticket.state === "open" ? buttons(ticket) : outcome(ticket)),
  );
}

/** @param {Ticket} ticket */
function due({ due_at }) {
  const left = Date.parse(due_at) - now();
  return [
    left > 0 ? h("b", {}, `in ${span(left)}`) : h("b.overdue", {}, `${span(left)} overdue`),
    h("small.muted", {}, h("time", { datetime: due_at, title: due_at }, time(due_at))),
  ];
}

/** @param {Ticket} ticket */
function buttons(ticket) {
  const label = (/** @type {string} */ verb) => ({ "aria-label": `${verb} ${subjectOf(ticket)}` });
  return h(
    "div.buttons",
    {},
    h("button", { ...label("Approve"), onclick: () => approve(ticket) }, "Approve"),
    h("button.risky", { ...label("Deny"), onclick: () => deny(ticket) }, "Deny"),
  );
}

/** @param {Ticket} ticket */
function outcome({ state, grant }) {
  const given = grant && amounts(grant);
  return [
    badge(state === "approved" ? "good" : "idle", words(state)),
    given && h("small.muted", {}, `+${given}`),
  ];
}
