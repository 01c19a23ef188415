// The frame round every view, and the choice of view.

import { closeDialog } from "./actions.js";
import { session, signOut } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { refresh, updates, watch } from "./feed.js";
import { span } from "./format.js";
import { overview } from "./overview.js";
import { decode, route } from "./route.js";
import { signInPage } from "./sign-in.js";
import { openTickets, ticketsView } from "./tickets.js";
import { isAiling, upstreams, upstreamsView } from "./upstreams.js";
import { badge, empty } from "./widgets.js";
import { workflowView } from "./workflow.js";
import { workflowsView } from "./workflows.js";

/** @typedef {import("./route.js").View} View */

let path = route().path;
let view = viewAt(path);

addEventListener("hashchange", (event) => {
  const cursors = [event.oldURL, event.newURL].map((url) => /cursor=[^&]*/.exec(url)?.[0]);
  const isNewView = route().path !== path;
  if (isNewView) {
    enter();
  } else {
    watch(feeds());
    draw();
  }
  if (isNewView || cursors[0] !== cursors[1]) {
    scrollTo(0, 0);
  }
});
addEventListener("keydown", (event) => {
  const isBusy = event.target instanceof Element && event.target.closest("input, dialog");
  if (event.key === "/" && session.token && !isBusy && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    if (path !== "workflows") {
      history.pushState(null, "", "#/workflows");
      enter();
    }
    byId("search").focus();
  }
});
session.addEventListener("change", enter);
updates.addEventListener("change", draw);
// Due times count down between answers.
setInterval(() => document.hidden || draw(), 1000);
enter();

function enter() {
  path = route().path;
  view = viewAt(path);
  closeDialog();
  watch(feeds());
  draw();
  byId(session.token ? "view" : "token").focus({ preventScroll: true });
}

/**
 * @param {string} path
 * @returns {View}
 */
function viewAt(path) {
  const [section, tenant, workflow] = path.split("/").map(decode);
  switch (section) {
    case "":
      return overview();
    case "upstreams":
      return upstreamsView();
    case "workflows":
      return tenant && workflow ? workflowView({ tenant, workflow }) : workflowsView();
    case "tickets":
      return ticketsView();
    default: {
      const advice = h("a", { href: "#/" }, "Go to the overview");
      return { title: "No such page", feeds: [], render: () => empty("No such page", advice) };
    }
  }
}

function feeds() {
  return session.token ? [upstreams, openTickets, ...view.feeds] : [];
}

function draw() {
  const focused = document.activeElement;
  patch(byId("page"), session.token ? frame() : signInPage());
  document.title = `${session.token ? view.title : "Sign in"} · Fuseline`;
  // The button of a decided ticket goes with its row. The keyboard must not be left nowhere.
  if (focused && !focused.isConnected) {
    document.getElementById("view")?.focus({ preventScroll: true });
  }
}

function frame() {
  const ailing = upstreams.data?.upstreams.filter(isAiling).length;
  const open = openTickets.data;
  const waiting = open?.tickets[0] && `${open.tickets.length}${open.next_cursor ? "+" : ""}`;
  const tabs = [
    tab("", "Overview"),
    tab(
      "upstreams",
      "Upstreams",
      ailing ? tally("bad", `${ailing}`, "in trouble") : null,
    ),
    tab("workflows", "Workflows"),
    tab("tickets", "Tickets", waiting && tally("warn", waiting, "open")),
  ];
  const stale = feeds().find((feed) => feed.error && feed.data !== undefined);
  const isFailing = feeds().some((feed) => feed.error);
  const bar = h(
    "div",
    {},
    h("span.brand", {}, h("img", { src: "console/icon.svg", alt: "" }), "Fuseline"),
    h("nav", { "aria-label": "Views" }, tabs),
    isFailing ? badge("bad", "Not live") : upstreams.data && badge("good", "Live"),
    h("button.plain", { onclick: () => signOut() }, "Sign out"),
  );
  return [
    h("header.top", {}, bar, stale && staleBanner(stale)),
    h("main", { key: path, id: "view", tabindex: -1 }, view.render()),
  ];
}

/**
 * @param {string} section
 * @param {string} label
 * @param {import("./dom.js").Child} [extra]
 */
function tab(section, label, extra) {
  const isCurrent = path.split("/")[0] === section;
  return h("a", { href: `#/${section}`, "aria-current": isCurrent && "page" }, label, extra);
}

/**
 * @param {import("./widgets.js").Tone} tone
 * @param {string} number
 * @param {string} meaning
 */
function tally(tone, number, meaning) {
  return h("span.tally", { class: tone }, number, h("span.unseen", {}, ` ${meaning}`));
}

/** @param {import("./feed.js").Feed<unknown>} feed */
function staleBanner({ error, answeredAt }) {
  return h(
    "p.banner.bad",
    {},
    h("strong", { role: "alert" }, error?.message),
    ` The greyed figures are ${span(Date.now() - answeredAt)} old. `,
    h("button", { onclick: refresh }, "Try again"),
  );
}
