// Re-verifying can take minutes, so the button says that it has begun.
const form = document.querySelector("[data-waiting]");
const button = form.querySelector("button");
const label = button?.textContent;

form.addEventListener("submit", () => {
  button.disabled = true;
  button.textContent = form.dataset.waiting;
});
addEventListener("pageshow", () => {
  if (button) Object.assign(button, { disabled: false, textContent: label });
});
