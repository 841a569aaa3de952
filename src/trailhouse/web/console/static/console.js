// Progressive enhancements: every page also works without JavaScript.

const version = new URL(import.meta.url).search;

if (document.querySelector("[data-chart]")) import(`./charts.js${version}`);

for (const input of document.querySelectorAll("[data-select]")) input.select();

// The choices of dependent fields change with this selection, so their stale values are not submitted.
for (const select of document.querySelectorAll("[data-resets]")) {
  const initialValue = select.value;
  select.addEventListener("change", () => {
    for (const name of select.dataset.resets.split(" ")) {
      if (select.form.elements[name]) select.form.elements[name].disabled = select.value !== initialValue;
    }
  });
}

// Long polling: the server responds when the check finishes, or after a few seconds.
for (let section; (section = document.querySelector("#findings[data-pending]")); ) {
  const response = await fetch("/findings").catch(() => null);
  if (!response?.ok) break;
  const newSection = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("findings");
  if (!newSection.isEqualNode(section)) section.replaceWith(newSection);
}
