// Draws the cards: what the server has, with what is not saved yet laid over it.
//
// A box knows the server's text and its mark (data-saved, data-mark), and the mark of the text that
// it shows (data-base). An edit is sent with that, and refused if the server has moved on.
import { Stash } from "./stash.js";

export const board = document.querySelector("#cards");
export const unsaved = new Stash(`drafts ${board.dataset.contract}`);
const drawn = new WeakMap();

export const cardFor = (id) => document.getElementById(`draft-${id}`);
export const boxesIn = (element) => [...element.querySelectorAll("[data-part]")];
export const changesTo = (id) => [...unsaved.values()].filter((change) => change.id === id);
export const tickKey = (id) => `reviewed-${id}`;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

export function fit(box) {
  // Its parent holds the room meanwhile, or the page would jump.
  box.parentNode.style.minHeight = `${box.parentNode.offsetHeight}px`;
  box.style.height = "auto";
  if (box.scrollHeight) box.style.height = `${box.scrollHeight + 2}px`;
  box.parentNode.style.minHeight = "";
}

export function say(card, text, failed = false) {
  const status = card.querySelector(".saving");
  status.textContent = text;
  status.className = `saving small push ${failed ? "bad mark" : "muted"}`;
}

function paintRefusal(box, change) {
  const panel = box.nextElementSibling;
  const shown = JSON.stringify(change?.refused && [change.problem, box.dataset.saved]) ?? "";
  panel.hidden = !change?.refused;
  if (panel.hidden || panel.dataset.shown === shown) return;
  panel.dataset.shown = shown;
  const button = (action, textContent) => {
    const made = element("button", { type: "button", textContent });
    made.dataset.action = action;
    return made;
  };
  panel.replaceChildren(
    `Not saved. ${change.problem} The saved text is:`,
    element("blockquote", { textContent: box.dataset.saved }),
    button("mine", "Keep mine"),
    " ",
    button("theirs", "Use the saved text"),
  );
  box.closest("details")?.setAttribute("open", "");
}

export function paint(card) {
  for (const box of boxesIn(card)) {
    box.dataset.saved ??= box.defaultValue;
    const change = unsaved.get(box.id);
    // Text is never changed under the caret. Typing on there is refused, and both texts are shown.
    const inUse = box === document.activeElement && box.dataset.base;
    const { text, base } =
      change ??
      (inUse
        ? { text: box.value, base: box.dataset.base }
        : { text: box.dataset.saved, base: box.dataset.mark });
    const fresh = !box.dataset.base || box.value !== text;
    if (box.value !== text) box.value = text;
    box.dataset.base = base;
    if (fresh) fit(box);
    paintRefusal(box, change);
  }
  const tick = card.querySelector("[data-action=review]");
  if (tick) tick.checked = unsaved.get(tickKey(card.dataset.id))?.reviewed ?? tick.defaultChecked;

  const changes = changesTo(card.dataset.id);
  const failed = changes.find((change) => change.problem);
  const behind = boxesIn(card).find((box) => box.dataset.base !== box.dataset.mark);
  if (failed) say(card, `Not saved. ${failed.problem}`, true);
  else if (changes.length) say(card, "Saving…");
  else if (behind) say(card, `${behind.ariaLabel} has been changed elsewhere.`, true);
  else if (card.busy) say(card, "Saved");
  card.busy = changes.length || behind;
  paintHomeless();
}

export function paintHomeless() {
  const panel = document.querySelector("#homeless");
  const homeless = [...unsaved].filter(
    ([key, change]) => change.part && change.problem && !document.getElementById(key),
  );
  const shown = JSON.stringify(homeless);
  panel.hidden = !homeless.length;
  if (panel.dataset.shown === shown) return;
  panel.dataset.shown = shown;
  panel.querySelector("div").replaceChildren(
    ...homeless.map(([key, { label, text }]) => {
      const item = document.querySelector("#homeless-item").content.cloneNode(true);
      item.querySelector("strong").textContent = item.querySelector("textarea").ariaLabel = label;
      item.querySelector("textarea").value = text;
      item.querySelector("button").addEventListener("click", () => (unsaved.delete(key), paintHomeless()));
      return item;
    }),
  );
}

function patch(card, fresh) {
  const pairs = (selector) => {
    const theirs = fresh.querySelectorAll(selector);
    return [...card.querySelectorAll(selector)].map((ours, index) => [ours, theirs[index]]);
  };
  card.className = fresh.className;
  Object.assign(card.dataset, fresh.dataset);
  for (const [ours, theirs] of pairs("[data-live], h3")) {
    if (!ours.isEqualNode(theirs)) ours.replaceWith(theirs);
  }
  for (const [ours, theirs] of pairs(".field")) ours.className = theirs.className;
  for (const [ours, theirs] of pairs("[type=checkbox]")) ours.defaultChecked = theirs.defaultChecked;
  for (const [ours, theirs] of pairs("[data-part]")) {
    Object.assign(ours, { ariaInvalid: theirs.ariaInvalid, placeholder: theirs.placeholder });
    Object.assign(ours.dataset, { saved: theirs.defaultValue, mark: theirs.dataset.mark });
  }
}

function replace(card, fresh) {
  const focused = card.contains(document.activeElement) && document.activeElement;
  for (const { dataset } of card.querySelectorAll("[data-panel][open]")) {
    fresh.querySelector(`[data-panel=${dataset.panel}]`)?.setAttribute("open", "");
  }
  card.replaceWith(fresh);
  fresh.busy = card.busy;
  paint(fresh);
  const twin = focused?.id && document.getElementById(focused.id);
  if (focused) (twin || fresh.querySelector("footer button") || fresh).focus({ preventScroll: true });
  twin?.setSelectionRange?.(focused.selectionStart, focused.selectionEnd);
  const said = ["h3", ".verdict"].map((part) => fresh.querySelector(part).textContent);
  document.querySelector("#announcer").textContent = said.join(": ");
}

export function show(id, html) {
  const card = cardFor(id);
  if (!card || drawn.get(card) !== html) {
    const fresh = element("template", { innerHTML: html }).content.firstElementChild;
    // No card is ever moved, since that would take the caret out of it.
    if (!card) board.insertBefore(fresh, [...board.children].find((other) => other.dataset.id < id) ?? null);
    else if (card.dataset.layout === fresh.dataset.layout) patch(card, fresh);
    else replace(card, fresh);
    drawn.set(cardFor(id), html);
    cardFor(id).dispatchEvent(new Event("drawn", { bubbles: true }));
  }
  paint(cardFor(id));
}
