// What was typed into a form stays in this tab until the next page shows that it arrived. If a login page or an error
// comes instead, it is put back when the form is next opened.
"use strict";
{
  const KEY = "fleetwarden:form";
  const NOT_KEPT = "[type=password], [name=csrfmiddlewaretoken]";
  const fieldsOf = (form) => [...form.elements].filter((each) => each.name && each.matches(`:not(button, ${NOT_KEPT})`));
  const here = { page: location.pathname + location.search, user: document.querySelector(".account")?.dataset.user };
  const kept = JSON.parse(sessionStorage.getItem(KEY));

  if (document.querySelector("[data-interruption]")) {
    if (kept) sessionStorage.setItem(KEY, JSON.stringify({ ...kept, interrupted: true }));
  } else {
    sessionStorage.removeItem(KEY);
    const cameBack = kept?.interrupted || performance.getEntriesByType("navigation")[0]?.type === "back_forward";
    const form = document.querySelector("form[data-keep]");
    if (form && kept && cameBack && kept.page === here.page && kept.user === here.user) {
      for (const field of fieldsOf(form)) {
        const saved = kept.fields.filter((each) => each.name === field.name);
        if (field.matches("[type=checkbox], [type=radio]")) {
          field.checked = saved.some((each) => each.checked && each.value === field.value);
        } else if (saved.length) field.value = saved[0].value;
      }
      document.getElementById("kept").hidden = false;
    }
  }

  document.addEventListener("submit", ({ target: form }) => {
    if (!form.hasAttribute("data-keep")) return;
    const fields = fieldsOf(form).map(({ name, value, checked }) => ({ name, value, checked }));
    sessionStorage.setItem(KEY, JSON.stringify({ ...here, fields }));
  });
}
