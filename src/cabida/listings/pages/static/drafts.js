// Keeps the cards in step with the server, which does all the counting and checking.
import {
  board,
  boxesIn,
  cardFor,
  changesTo,
  fit,
  paint,
  paintHomeless,
  say,
  show,
  tickKey,
  unsaved,
} from "./cards.js";
import { call, inTurn } from "./gateway.js";

const POLL_MS = 1500;
const TYPING_MS = 250;
const DOUBLE_CLICK_MS = 500;

const offline = document.querySelector("#offline");
const summary = document.querySelector("#summary");
const pager = document.querySelector("#pager");
const { query } = board.dataset;
const listShown = () => [...board.children].map((card) => card.dataset.id);
let onThisPage = new Set(listShown());
let typing;

const markIn = (html, key) => {
  const holder = Object.assign(document.createElement("template"), { innerHTML: html });
  return holder.content.getElementById(key)?.dataset.mark;
};

function requestFor({ id, part, field, text, base, overruling, reviewed, seen, blocks }) {
  return part
    ? [`/drafts/${id}/edit`, { part, field, text, base, overruling }]
    : [`/drafts/${id}/review?${query}`, { reviewed, seen, blocks }];
}

async function send(key, change) {
  const { id, part, field } = change;
  const { html } = await call("POST", ...requestFor(change));
  const mark = part && markIn(html, key);
  // What was typed or ticked meanwhile follows from the text that has just been saved.
  const later = unsaved.get(key);
  if (later === change) unsaved.delete(key);
  else if (later && part) unsaved.set(key, { ...later, base: mark, problem: undefined });
  const tick = unsaved.get(tickKey(id));
  if (tick && part === "field") unsaved.set(tickKey(id), { ...tick, seen: { ...tick.seen, [field]: mark } });
  const box = document.getElementById(key);
  if (box) box.dataset.base = mark;
  // An edit comes back as a full card, and may have been typed before the list was opened.
  if (cardFor(id) && !(part && cardFor(id).matches(".line"))) show(id, html);
}

async function saveAll() {
  for (const key of [...unsaved.keys()]) {
    const change = unsaved.get(key);
    if (!change || change.refused) continue;
    // An edit that came after the tick would clear it.
    if (!change.part && changesTo(change.id).some((edit) => edit.part && !edit.refused)) continue;
    try {
      await send(key, change);
    } catch (error) {
      const lostTick = error.final && !change.part;
      if (lostTick) unsaved.delete(key);
      else if (unsaved.has(key))
        unsaved.set(key, { ...unsaved.get(key), problem: error.message, refused: error.final });
      const card = cardFor(change.id);
      if (error.final) await catchUp();
      if (card) paint(card);
      if (card && lostTick) say(card, `The tick was not saved. ${error.message}`, true);
    }
  }
  paintHomeless();
}

async function catchUp() {
  const known = new URLSearchParams({ seen: board.dataset.seen, keep: listShown() });
  try {
    const reply = await call("GET", `/drafts/changes?${query}&${known}`);
    if (reply.cards) {
      onThisPage = new Set(reply.cards.map(({ id }) => id));
      for (const { id, html } of reply.cards) show(id, html);
      if (summary.drawn !== reply.summary) summary.innerHTML = summary.drawn = reply.summary;
      if (pager.drawn !== reply.pager) pager.innerHTML = pager.drawn = reply.pager;
    }
    board.dataset.seen = reply.seen;
    offline.hidden = true;
  } catch (error) {
    offline.textContent = `${error.message} This page will catch up by itself.`;
    offline.hidden = false;
  }
  for (const card of [...board.children]) {
    const inUse = card.contains(document.activeElement) || changesTo(card.dataset.id).length;
    if (!onThisPage.has(card.dataset.id) && !inUse) card.remove();
  }
}

export const refresh = () => inTurn(() => saveAll().then(catchUp));

function act(card, action, body = {}) {
  const { id } = card.dataset;
  inTurn(async () => {
    await saveAll();
    try {
      if (action === "remove") {
        await call("DELETE", `/drafts/${id}`);
        for (const [key, change] of [...unsaved]) if (change.id === id) unsaved.delete(key);
        cardFor(id)?.remove();
      } else if (changesTo(id).length && action !== "cancel") {
        throw new Error("This card has changes that are not saved yet.");
      } else {
        show(id, (await call("POST", `/drafts/${id}/${action}`, body)).html);
      }
    } catch (error) {
      say(cardFor(id) ?? card, `Not done. ${error.message}`, true);
    }
    await catchUp();
  });
}

function note(box, more = {}) {
  const card = box.closest(".card");
  const { part, name: field, base } = box.dataset;
  const label = `${card.querySelector("h3").textContent}: ${box.ariaLabel}`;
  const earlier = unsaved.get(box.id) ?? {};
  const { problem, overruling } = earlier;
  // A clash with another tab stands until it is settled. Anything else is worth another try.
  const refused = earlier.refused && base !== box.dataset.mark;
  unsaved.set(box.id, {
    id: card.dataset.id,
    part,
    field,
    label,
    text: box.value,
    base,
    problem,
    refused,
    overruling,
    ...more,
  });
  if (part !== "notes") unsaved.delete(tickKey(card.dataset.id));
  paint(card);
}

async function copy(button) {
  const box = button.closest(".field").querySelector("textarea");
  await inTurn(saveAll);
  // What the server checked: tags on one tidy line, and blocks in place of their markers.
  const text = unsaved.has(box.id) ? box.value : box.dataset.saved;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // There is no clipboard API over plain HTTP beyond loopback.
    box.select();
    if (!document.execCommand("copy")) return;
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

async function listVersions(card) {
  const list = card.querySelector(".versions[open] > div");
  if (!list) return;
  try {
    const { html } = await call("GET", `/drafts/${card.dataset.id}/versions`);
    if (list.drawn !== html) list.innerHTML = list.drawn = html;
  } catch (error) {
    list.textContent = list.drawn = error.message;
  }
}

const boxAbove = (button) => button.closest(".refusal").previousElementSibling;
const actions = {
  copy: (card, button) => copy(button),
  again: (card) => act(card, "again"),
  ask(card, button) {
    const field = button.closest(".field");
    if (field.querySelector(".rewording")) return field.querySelector(".rewording").remove();
    const form = document.querySelector("#rewording").content.firstElementChild.cloneNode(true);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      act(card, "reword", { field: field.dataset.field, instruction: form.elements[0].value });
    });
    button.parentNode.after(form);
    form.elements[0].focus();
  },
  cancel: (card) => act(card, "cancel"),
  mend: (card) => act(card, "mend"),
  declare: (card) => act(card, "rights", { held: true }),
  withdraw: (card) => act(card, "rights", { held: false }),
  restore: (card, button) => act(card, "restore", { version: button.dataset.version }),
  remove(card) {
    const written = card.querySelector(".field") || boxesIn(card).some((box) => box.value);
    if (!written || confirm("Remove this piece, with its text and earlier versions?")) act(card, "remove");
  },
  review(card, tick) {
    const fields = boxesIn(card).filter((box) => box.dataset.part === "field");
    const { id, blocks, seen: listed = "{}" } = card.dataset;
    const seen = JSON.parse(listed);
    for (const { dataset } of fields) seen[dataset.name] = dataset.base;
    // Last in line, after the edits that it approves.
    unsaved.delete(tickKey(id));
    unsaved.set(tickKey(id), { id, reviewed: tick.checked, seen, blocks });
    paint(card);
    refresh();
  },
  mine(card, button) {
    const box = boxAbove(button);
    note(box, { base: box.dataset.mark, overruling: true, problem: undefined, refused: false });
    refresh();
  },
  theirs(card, button) {
    unsaved.delete(boxAbove(button).id);
    paint(card);
  },
};

board.addEventListener("input", ({ target }) => {
  if (!target.dataset.part) return;
  fit(target);
  note(target);
  clearTimeout(typing);
  typing = setTimeout(inTurn, TYPING_MS, saveAll);
});
board.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.isComposing && "single" in event.target.dataset) event.preventDefault();
});
board.addEventListener("click", ({ target }) =>
  actions[target.dataset.action]?.(target.closest(".card"), target),
);
// Later, so that the card does not change height under the click that left the box.
board.addEventListener("focusout", ({ target }) => {
  if (target.dataset.part) setTimeout(() => target.isConnected && paint(target.closest(".card")), TYPING_MS);
});
board.addEventListener("drawn", ({ target }) => listVersions(target));
board.addEventListener(
  "toggle",
  ({ target }) => {
    boxesIn(target).forEach(fit);
    listVersions(target.closest(".card"));
  },
  true,
);

// After a click, another button may slide under the pointer in time for a double-click's second.
let lastClick = { timeStamp: -Infinity };
addEventListener(
  "click",
  (event) => {
    if (!event.detail || !event.target.closest("button")) return;
    const moved = Math.hypot(event.clientX - lastClick.clientX, event.clientY - lastClick.clientY);
    if (event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS && moved < 4) event.stopPropagation();
    else lastClick = event;
  },
  true,
);

summary.addEventListener("click", async (event) => {
  if (event.target.matches("[data-again]")) {
    event.target.disabled = true;
    // If this fails, so does the poll, which says why.
    await inTurn(() => call("POST", `/drafts/again?${query}`, {})).catch(() => (event.target.disabled = false));
    return refresh();
  }
  const link = event.target.closest("[data-export]");
  if (!link || !unsaved.size) return;
  event.preventDefault();
  await inTurn(saveAll);
  if (unsaved.size && !confirm("Some changes are not saved, and will not be in the export. Go on?")) return;
  Object.assign(document.createElement("a"), { href: link.href, download: "" }).click();
});

addEventListener("resize", () => boxesIn(board).forEach(fit));
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
// A last try for a tab that is closing. One that comes back sends these again, to no ill effect.
addEventListener("pagehide", () => {
  for (const [path, body] of [...unsaved.values()].map(requestFor))
    navigator.sendBeacon(path, JSON.stringify(body));
});
addEventListener("online", refresh);
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) unsaved.load();
  [...board.children].forEach(paint);
});
[...board.children].forEach(paint);

function showElapsed() {
  for (const span of board.querySelectorAll("[data-since]")) {
    const seconds = Math.max(0, Math.round(Date.now() / 1000 - span.dataset.since));
    span.textContent = `, ${seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min`} ago`;
  }
}

(async function poll() {
  if (!document.hidden || unsaved.size) await refresh();
  showElapsed();
  setTimeout(poll, POLL_MS);
})();
