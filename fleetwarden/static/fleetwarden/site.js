"use strict";
{
  const cookie = (name) => document.cookie.split("; ").find((pair) => pair.startsWith(`${name}=`))?.split("=")[1];

  // The server writes times in this zone. The login page sets it, so it is known before any time is shown.
  const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
  document.cookie = `zone=${zone}; path=/; max-age=31536000; samesite=lax`;

  const menu = document.querySelector(".menu");
  const current = menu?.querySelector("[aria-current]");
  if (current) menu.scrollLeft = current.offsetLeft - (menu.clientWidth - current.clientWidth) / 2;

  document.addEventListener("htmx:configRequest", (event) => {
    event.detail.headers["X-CSRFToken"] = cookie("csrftoken");
  });

  // An element marked data-live polls. It rests in a hidden tab, spares a selection, and shows when it is cut off.
  const isPoll = (event) => event.detail.requestConfig?.elt.hasAttribute("data-live");

  document.addEventListener("htmx:beforeRequest", (event) => {
    if (isPoll(event) && document.hidden) event.preventDefault();
  });

  document.addEventListener("visibilitychange", () => {
    if (!document.hidden) document.querySelectorAll("[data-live]").forEach((live) => htmx.trigger(live, "wake"));
  });

  document.addEventListener("htmx:beforeSwap", (event) => {
    const selection = getSelection();
    if (isPoll(event) && !selection.isCollapsed && event.detail.target.contains(selection.anchorNode)) {
      event.detail.shouldSwap = false;
    }
  });

  // htmx gives the focus back only to an element with an id.
  const controlKey = (control) => [control.href ?? control.form?.action, control.matches("button") && control.textContent].join();
  let focused = null;

  document.addEventListener("htmx:beforeSwap", (event) => {
    focused = isPoll(event) && event.detail.target.contains(document.activeElement) ? controlKey(document.activeElement) : null;
  });

  document.addEventListener("htmx:afterSwap", (event) => {
    if (!focused || document.activeElement !== document.body) return;
    const controls = [...event.detail.target.querySelectorAll("a, button")];
    controls.find((control) => controlKey(control) === focused)?.focus({ preventScroll: true });
  });

  document.addEventListener("htmx:afterRequest", (event) => {
    if (!isPoll(event)) return;
    event.detail.requestConfig.elt.classList.toggle("cut-off", !event.detail.successful);
    document.getElementById("offline").hidden = !document.querySelector(".cut-off");
  });

  // A double click must not rent twice.
  document.addEventListener("submit", (event) => {
    if (event.defaultPrevented || event.target.method !== "post") return;
    if (event.target.ariaBusy) event.preventDefault();
    event.target.ariaBusy = "true";
  });

  addEventListener("pageshow", () => {
    document.querySelectorAll("form[aria-busy]").forEach((form) => form.removeAttribute("aria-busy"));
  });

  document.addEventListener("click", async (event) => {
    document.querySelectorAll(".dropdown[open]").forEach((open) => (open.open = open.contains(event.target)));
    const button = event.target.closest("[data-copy]");
    if (!button) return;
    const source = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(source);
    // There is no clipboard over plain HTTP. The text is then left selected.
    await navigator.clipboard?.writeText(source.textContent).then(() => (button.textContent = "Copied"), () => {});
  });

  document.addEventListener("keydown", (event) => {
    const open = event.key === "Escape" && document.querySelector(".dropdown[open]");
    if (!open) return;
    open.open = false;
    open.querySelector("summary").focus();
  });
}
