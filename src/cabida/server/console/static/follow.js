// Keeps a page current. The server answers 204 where nothing has changed.
const main = document.querySelector("main");
const all = (selector) => [...main.querySelectorAll(selector)];
const FOCUSABLE = "a, summary, [tabindex]";
let pressed = false;
for (const type of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
  addEventListener(type, (event) => (pressed = event.buttons > 0));
}

// Replacing the page in the middle of a click or a selection would undo it.
const isInUse = () => pressed || !getSelection().isCollapsed;

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  const opened = all("details").map((details) => details.open);
  const scrolled = all(".scroll").map((region) => region.scrollLeft);
  const focused = main.contains(document.activeElement) && document.activeElement;
  const name = (element) => `${element.getAttribute("href")} ${element.ariaLabel ?? element.textContent}`;
  main.replaceChildren(...fresh.childNodes);
  all("details").forEach((details, index) => (details.open = opened[index] ?? details.open));
  all(".scroll").forEach((region, index) => (region.scrollLeft = scrolled[index] ?? 0));
  if (focused) all(FOCUSABLE).find((other) => name(other) === name(focused))?.focus({ preventScroll: true });
}

for (let marker; (marker = main.querySelector("[data-follow]")); ) {
  await new Promise((resolve) => setTimeout(resolve, 1000 * marker.dataset.seconds));
  if (document.hidden || isInUse()) continue;
  try {
    // An address with a password in it cannot be fetched, nor be the base of one that is.
    const response = await fetch(location.origin + marker.dataset.follow);
    marker.hidden = response.ok;
    if (response.status === 401) break; // Asking again would prompt for a key every second.
    const html = response.status === 200 && (await response.text());
    if (html && !isInUse()) show(html);
  } catch {
    marker.hidden = false;
  }
}
