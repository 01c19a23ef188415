// The first page: which provider is down, which run costs most, and who waits for a decision.

import { h } from "./dom.js";
import { noTickets, openTickets, ticketTable } from "./tickets.js";
import { Tree } from "./tree.js";
import { upstreamTiles, upstreams } from "./upstreams.js";
import { heading, whenLoaded } from "./widgets.js";
import { noWorkflows } from "./workflows.js";

const MOST_WORKFLOWS = 5;
const MOST_TICKETS = 5;

/** @returns {import("./route.js").View} */
export function overview() {
  const tree = new Tree(() => ({
    sort: "spend",
    roots: "true",
    live: "true",
    limit: MOST_WORKFLOWS,
  }));
  const render = () => [
    h("h1.unseen", {}, "Overview"),
    section("The last 5 minutes", "upstreams", upstreams, (data) => upstreamTiles(data.upstreams)),
    section("Highest spend", "workflows", tree.feed, (page) =>
      page.workflows.length > 0 ? tree.render(page) : noWorkflows("No live workflows"),
    ),
    section("Open tickets", "tickets", openTickets, ({ tickets }) =>
      tickets.length > 0 ? ticketTable(tickets.slice(0, MOST_TICKETS)) : noTickets(),
    ),
  ];
  return { title: "Overview", feeds: [tree.feed], render };
}

/**
 * @template T
 * @param {string} title
 * @param {string} view The one that has all of it.
 * @param {import("./feed.js").Feed<T>} feed
 * @param {(data: T) => import("./dom.js").Child} render
 */
function section(title, view, feed, render) {
  const link = h("a.more", { href: `#/${view}` }, `All ${view}`);
  return h("section.stack", {}, heading("h2", title, link), whenLoaded(feed, view, render));
}
