"use strict";
// The composer and the cards' buttons. The server answers each with the event "accepted", or with a refusal to show.
{
  const refusalOf = (element) => element.closest("#composer, .decision")?.querySelector(".refusal");

  document.addEventListener("htmx:beforeRequest", ({ target }) => refusalOf(target)?.replaceChildren());

  document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
    if (detail.successful || detail.xhr.getResponseHeader("HX-Redirect")) return;
    if (detail.xhr.status === 409) {
      refusalOf(target)?.replaceChildren(detail.xhr.responseText);
      return;
    }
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

  document.addEventListener("accepted", ({ target, detail }) => {
    target.closest(".controls")?.setAttribute("inert", "");
    if (detail.notice) refusalOf(target).replaceChildren(detail.notice);
  });

  // A reason for rejecting outlives the way to the login page, as the composer's draft does.
  const reasonKey = (input) => `reason for ${input.form.getAttribute("hx-post")}`;
  document.querySelectorAll(".rejection [name=why_not]").forEach((input) => (input.value ||= sessionStorage.getItem(reasonKey(input)) ?? ""));
  document.addEventListener("input", ({ target }) => target.matches(".rejection [name=why_not]") && sessionStorage.setItem(reasonKey(target), target.value));

  const composer = document.getElementById("composer");
  if (composer) {
    const box = composer.elements.text;
    const key = `draft of ${composer.dataset.user}`;
    // The last sending that the server didn't confirm. The same text goes again under the same key, and is stored once.
    const unconfirmed = `sending of ${composer.dataset.user}`;
    const sending = () => JSON.parse(sessionStorage.getItem(unconfirmed) ?? "{}");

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
    if (box.value && box.value.trim() === sending().text) {
      refusalOf(composer).replaceChildren("This message may not have arrived. Send it again: it is stored only once.");
    }
    box.addEventListener("input", keepDraft);
    document.addEventListener("click", ({ target }) => {
      if (!target.matches(".suggestions button")) return;
      box.value = [box.value.trim(), target.textContent].filter(Boolean).join(" ");
      box.focus();
      keepDraft();
    });
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.isComposing) return;
      event.preventDefault();
      composer.requestSubmit();
    });

    let sent = "";
    composer.addEventListener("htmx:configRequest", ({ detail }) => {
      sent = box.value;
      const fresh = { text: sent.trim(), key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
      if (sending().text !== fresh.text) sessionStorage.setItem(unconfirmed, JSON.stringify(fresh));
      detail.parameters.key = sending().key;
    });
    composer.addEventListener("accepted", () => {
      sessionStorage.removeItem(unconfirmed);
      // Whatever was typed while the request was under way is the next draft.
      if (box.value.startsWith(sent)) box.value = box.value.slice(sent.length);
      keepDraft();
    });
  }
}
