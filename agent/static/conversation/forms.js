"use strict";
// The composer and the cards' buttons. The server answers each with the event "accepted", or with a refusal to show.
{
  const refusalOf = (element) => element.closest("#composer, .decision")?.querySelector(".refusal");

  document.addEventListener("htmx:beforeRequest", ({ target }) => refusalOf(target)?.replaceChildren());

  document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
    if (detail.successful || detail.xhr.getResponseHeader("HX-Redirect")) return;
    const cause = detail.xhr.status ? `The server answered ${detail.xhr.status} ${detail.xhr.statusText}.` : "The server didn't answer.";
    refusalOf(target)?.replaceChildren(`${cause} Nothing that you typed is lost, so you can try again.`);
  });

  // A decided card shrinks, which may bring the next card's button under the second half of a double click.
  const dropRepeatedClick = (event) => {
    if (event.detail < 2 || !event.target.closest(".controls button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  document.addEventListener("click", dropRepeatedClick, { capture: true });

  document.addEventListener("accepted", ({ target }) => target.closest(".controls")?.setAttribute("inert", ""));

  const composer = document.getElementById("composer");
  if (composer) {
    const box = composer.elements.text;
    const key = `draft of ${composer.dataset.user}`;

    // The draft is stored so that it outlives a reload, and the way to the login page and back.
    const keepDraft = () => {
      sessionStorage.setItem(key, box.value);
      const [length, limit] = [[...box.value.trim()].length, Number(box.dataset.limit)];
      const counter = document.getElementById("length");
      counter.textContent = length > 0.8 * limit ? `${length.toLocaleString("en")} of ${limit.toLocaleString("en")} characters` : "";
      counter.classList.toggle("bad", length > limit);
    };

    box.value ||= sessionStorage.getItem(key) ?? "";
    keepDraft();
    box.addEventListener("input", keepDraft);
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.isComposing) return;
      event.preventDefault();
      composer.requestSubmit();
    });

    let sent = "";
    composer.addEventListener("htmx:beforeSend", () => (sent = box.value));
    composer.addEventListener("accepted", () => {
      // Whatever was typed while the request was under way is the next draft.
      if (box.value.startsWith(sent)) box.value = box.value.slice(sent.length);
      keepDraft();
    });
  }
}
