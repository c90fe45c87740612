// The views, the list of chats, the key and the theme. At phone width it is a drawer.

import { chats, titleOf } from "./chat/chats.js";
import { stop } from "./chat/turn.js";
import { directory } from "./directory.js";
import { el, fill } from "./dom.js";
import { askForKey } from "./key.js";
import { icon, iconButton } from "./widgets.js";

/** @import { Child } from "./dom.js" */

const THEME = "vystak-gateway.theme";

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  // Switching back means following the system again.
  dataset.theme = theme === system ? "" : theme;
  localStorage.setItem(THEME, dataset.theme);
}

/**
 * @param {string} href
 * @param {Child[]} children
 */
function link(href, ...children) {
  return el("a", { href, "aria-current": location.hash === href && "page" }, ...children);
}

/** @param {import("./chat/chats.js").Chat} chat */
function chatRow(chat) {
  const [href, title] = [`#/chat/${chat.id}`, titleOf(chat)];
  const onclick = () => {
    if (!confirm(`Delete “${title}” from this browser?`)) return;
    chats.remove(chat);
    stop(chat);
    if (location.hash === href) location.hash = "#/new";
  };
  return el(
    "li",
    {},
    link(href, el("span", {}, title)),
    iconButton("trash", `Delete ${title}`, { onclick }),
  );
}

export function sidebar() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
  /** @param {Event} event */
  const onclick = ({ target }) => {
    if (target instanceof Element && target.closest("a")) nav.togglePopover(false);
  };
  const nav = el("nav", { id: "sidebar", popover: true, "aria-label": "Console", onclick });
  const draw = () =>
    fill(
      nav,
      el(
        "p",
        { class: "brand" },
        el("img", { src: "console/files/icon.svg", alt: "" }),
        "vystak-gateway",
      ),
      link("#/new", icon("plus"), "New chat"),
      link("#/agents", icon("agents"), "Agents"),
      link("#/activity", icon("activity"), "Activity"),
      link("#/usage", icon("usage"), "Usage"),
      el("h2", {}, "Chats"),
      chats.all.length === 0 &&
        el("p", { class: "muted none" }, "Your chats are kept in this browser."),
      el("ul", {}, ...chats.all.map(chatRow)),
      el(
        "footer",
        { class: "row" },
        iconButton("theme", "Switch theme", { onclick: switchTheme }),
        directory.key &&
          el(
            "button",
            {
              class: "plain",
              title: directory.person ? "Sign out" : "Change key",
              onclick: () => askForKey(),
            },
            icon("key"),
            directory.person?.name ?? directory.key,
          ),
      ),
    );
  chats.addEventListener("change", draw);
  directory.addEventListener("change", draw);
  window.addEventListener("hashchange", draw);
  return draw();
}
