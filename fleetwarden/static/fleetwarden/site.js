"use strict";
{
  const PHONE_WIDTH = 680;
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

  // On a phone the rows of a list become cards, whose figures need their headings beside them.
  const labelCells = () =>
    document.querySelectorAll("#result_list, table.cards").forEach((table) => {
      const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
      table.querySelectorAll("td").forEach((cell) => {
        cell.dataset.heading = headings[cell.cellIndex];
        cell.classList.toggle("blank", cell.textContent.trim() === "–");
      });
    });

  // A table that is too wide is tightened, or else becomes cards too. Its edge would cut $0.0049 to $0.00.
  const fitTables = () => {
    labelCells();
    document.querySelectorAll("#result_list, table.cards").forEach((table) => {
      const frame = table.parentElement;
      table.classList.toggle("stacked", innerWidth <= PHONE_WIDTH);
      table.classList.remove("tight");
      for (const remedy of ["tight", "stacked"]) {
        if (frame.scrollWidth > frame.clientWidth + 1) table.classList.add(remedy);
      }
    });
  };
  fitTables();
  document.addEventListener("htmx:afterSwap", fitTables);
  addEventListener("resize", fitTables);

  // A form that was refused opens at its errors, which on a phone would lie below the fold.
  const errors = document.querySelector("[data-errors]") ?? document.querySelector(".errorlist");
  if (errors) {
    errors.closest("details")?.setAttribute("open", "");
    errors.tabIndex = -1;
    errors.focus({ preventScroll: true });
    errors.scrollIntoView({ block: errors.offsetHeight < innerHeight ? "center" : "start" });
  }

  // Logging in again in another tab changes the token, which would make this page's forms expire.
  const tokenAtLoad = cookie("csrftoken");
  document.addEventListener("submit", (event) => {
    const field = event.target.elements.csrfmiddlewaretoken;
    if (field && cookie("csrftoken") && cookie("csrftoken") !== tokenAtLoad) field.value = cookie("csrftoken");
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
