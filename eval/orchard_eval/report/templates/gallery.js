const PAGE = 24;
const { counts, cards } = JSON.parse(document.getElementById("gallery").textContent);
const form = document.getElementById("filters");
const { model, scenario, error } = form.elements;
const more = document.getElementById("more");
let shown = PAGE;

function chosen(item) {
  return item.model === Number(model.value)
    && item.scenarios.includes(scenario.value)
    && (!error.value || item.filters.includes(error.value));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function figure({ picture, title, detail }) {
  const caption = element("figcaption", {}, element("b", {}, title), detail);
  return element("figure", {}, element("img", { src: picture, alt: title }), caption);
}

function draw(limit) {
  shown = limit;
  const pictured = cards.filter(chosen);
  const total = counts.filter(chosen).reduce((sum, item) => sum + item.count, 0);
  document.getElementById("total").textContent = total.toLocaleString("en");
  document.getElementById("pictured").textContent = pictured.length;
  document.getElementById("cards").replaceChildren(...pictured.slice(0, shown).map(figure));
  more.hidden = pictured.length <= shown;
}

form.addEventListener("change", () => draw(PAGE));
more.addEventListener("click", () => draw(shown + PAGE));
for (const link of document.querySelectorAll("a[data-scenario]")) {
  link.addEventListener("click", () => {
    for (const select of [model, scenario, error]) select.value = link.dataset[select.name];
    draw(PAGE);
  });
}
draw(PAGE);
