// An element marked data-live polls. It rests in a hidden tab, disturbs no reader, and shows when it is cut off.
"use strict";
{
  const SETTLE_MS = 700;

  const onPoll = (name, handle) =>
    document.addEventListener(`htmx:${name}`, (event) => {
      const live = event.detail.requestConfig?.elt;
      if (live?.hasAttribute("data-live")) handle(live, event);
    });
  const keyOf = (control) => control.href ?? `${control.form?.action} ${control.textContent}`;
  const buttonsOf = (live) => [...live.querySelectorAll("button")].map(keyOf).join();
  const beforeSwap = new WeakMap();

  document.addEventListener("visibilitychange", () => {
    if (!document.hidden) document.querySelectorAll("[data-live]").forEach((live) => htmx.trigger(live, "wake"));
  });

  onPoll("beforeRequest", (live, event) => document.hidden && event.preventDefault());

  onPoll("beforeSwap", (live, event) => {
    const selection = getSelection();
    if (!selection.isCollapsed && event.detail.target.contains(selection.anchorNode)) event.detail.shouldSwap = false;
    const focused = live.contains(document.activeElement) && keyOf(document.activeElement);
    beforeSwap.set(live, { focused, buttons: buttonsOf(live) });
  });

  onPoll("afterSwap", (live) => {
    const { focused, buttons } = beforeSwap.get(live);
    // htmx gives the focus back only to an element with an id.
    if (focused && document.activeElement === document.body) {
      [...live.querySelectorAll("a, button")].find((each) => keyOf(each) === focused)?.focus({ preventScroll: true });
    }
    // A click that is already on its way must not approve whatever has just moved under the pointer.
    if (buttons !== buttonsOf(live)) {
      live.classList.add("settling");
      setTimeout(() => live.classList.remove("settling"), SETTLE_MS);
    }
  });

  onPoll("afterRequest", (live, event) => {
    live.classList.toggle("cut-off", !event.detail.successful);
    // A part that polls more slowly needn't wait its turn to learn that the server is back.
    if (event.detail.successful) live.querySelectorAll(".cut-off").forEach((part) => htmx.trigger(part, "wake"));
    document.getElementById("offline").hidden = !document.querySelector(".cut-off");
  });
}
