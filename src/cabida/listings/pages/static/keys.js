// Review from the keyboard. A key that is typed in a box is only ever text.
import { board } from "./cards.js";

const current = () => document.activeElement.closest(".card");
const inView = (card) => card.getBoundingClientRect().bottom > 0;

function select(card) {
  card?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: card.matches(".line") ? "nearest" : "start" });
}

function move(sibling, rel, end) {
  if (!current()) return select([...board.children].find(inView));
  const link = document.querySelector(`#pager [rel=${rel}]`);
  if (current()[sibling]) select(current()[sibling]);
  else if (link) location.assign(`${link.href}#${end}`);
}

const keys = {
  j: () => move("nextElementSibling", "next", "first"),
  k: () => move("previousElementSibling", "prev", "last"),
  r: () => current()?.querySelector("[data-action=review]")?.click(),
  e() {
    current()?.querySelector(".field textarea")?.focus();
    current()?.querySelector("h3 a")?.click();
  },
  "/": () => document.querySelector("[type=search]").focus(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
    if (event.key === "Escape") current() ? current().focus({ preventScroll: true }) : event.target.blur();
  } else if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
});

const ends = { "#first": board.firstElementChild, "#last": board.lastElementChild };
select(ends[location.hash] ?? document.getElementById(location.hash.slice(1))?.closest(".card"));
