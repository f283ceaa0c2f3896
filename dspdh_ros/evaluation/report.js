"use strict";
const { robots, terms } = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#c77700", "#2b6cb0", "#2f855a", "#805ad5", "#c53030", "#718096"];
const fixed = (value, digits = 2) => (value === null ? "-" : value.toFixed(digits));
const percent = (value) => (value === null ? "-" : (100 * value).toFixed(1) + "%");

function add(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// A name may be wrapped after a slash, a dot or an underscore.
function addName(parent, text) {
  const name = add(parent, "span", { class: "name" });
  for (const part of text.match(/[^_/.]+[_/.]*|[_/.]+/g) ?? []) name.append(part, document.createElement("wbr"));
}

function ticks(most, leastStep = 0) {
  const power = Math.max(10 ** Math.floor(Math.log10(most / 4)), leastStep);
  const step = [1, 2, 5, 10].map((n) => n * power).find((size) => most / size <= 6);
  return Array.from({ length: Math.floor(most / step + 1e-9) + 1 }, (_, n) => +(n * step).toPrecision(6));
}

// Charts are drawn in the screen's pixels, so that their text keeps its size. They are drawn anew at each width.
function atEveryWidth(draw) {
  addEventListener("resize", draw);
  draw();
}

// Each series is [[x, y or null], ...]. Returns the function that maps x to the picture.
function lineChart(svg, series, xMost, yMost, xLabel, yLabel, height) {
  svg.replaceChildren();
  svg.setAttribute("height", height);
  const left = 54, right = svg.getBoundingClientRect().width - 20;
  const px = (x) => left + (x / xMost) * (right - left), py = (y) => height - 36 - (y / yMost) * (height - 46);
  for (const y of ticks(yMost)) {
    add(svg, "path", { d: `M${left} ${py(y)}H${right}`, stroke: "#e3e7ec" });
    add(svg, "text", { x: left - 6, y: py(y) + 4, "text-anchor": "end" }, y);
  }
  for (const x of ticks(xMost, 1)) add(svg, "text", { class: "tick", x: px(x), y: height - 20, "text-anchor": "middle" }, x);
  add(svg, "text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, xLabel);
  add(svg, "text", { transform: `translate(12 ${height / 2 - 14}) rotate(-90)`, "text-anchor": "middle" }, yLabel);
  series.forEach((points, n) => {
    const d = points.map(([x, y], i) => (y === null ? "" : `${i && points[i - 1][1] !== null ? "L" : "M"}${px(x)} ${py(y)}h0`));
    add(svg, "path", { d: d.join(""), fill: "none", stroke: COLOURS[n], "stroke-width": 1.8, "stroke-linecap": "round" });
  });
  return px;
}

// Each row is [name, centimetres or null, text].
function barChart(chart, rows) {
  const most = Math.max(...rows.map((row) => row[1] ?? 0), 1e-6);
  for (const [name, value, text] of rows) {
    addName(chart, name);
    add(chart, "div", { class: "bar", style: `width: ${(100 * (value ?? 0)) / most}%` });
    add(chart, "span", {}, text);
  }
}

function fill(table, rows) {
  rows.forEach(([name, ...cells], n) => {
    const line = add(table, "tr"), tag = n ? "td" : "th";
    addName(add(line, tag), name);
    for (const cell of cells) add(line, tag, {}, cell);
  });
}

// In these four, `data` is one robot's, and `$` finds an element of its article by class.
function summary(data, $) {
  $("title").textContent = `dspdh evaluation: ${data.name ? `${data.name} (${data.model})` : data.model}`;
  $("headline").textContent = data.headline;
  for (const caveat of data.caveats.filter(Boolean)) add($("caveats"), "p", {}, caveat);
  for (const rows of data.tables) fill(add(add($("tables"), "div", { class: "scroll" }), "table"), rows);
  data.reasons.length > 1 ? fill($("reasons"), data.reasons) : $("why").remove();
  data.angles_reported !== null ? fill($("angles"), data.angles) : $("by-angle").remove();
}

function accuracy(data, $) {
  const stages = Object.entries(data.stages).reverse();
  const curves = stages.map(([, stage]) => stage.curve.map((share, n) => [n / 10, 100 * share]));
  atEveryWidth(() => lineChart($("curve"), curves, 10, 100, "distance (cm)", "keypoints (%)", 300));
  if (stages.length > 1) stages.forEach(([name], n) => add($("legend"), "span", { style: `color: ${COLOURS[n]}` }, `― ${name}`));
  const figures = ({ add_cm, worst_cm, reported }) =>
    add_cm !== null ? `${fixed(add_cm)} cm, worst ${fixed(worst_cm)}, ${percent(reported)}` : "not scored";
  barChart($("keypoints"), Object.entries(data.per_joint).map(([name, own]) => [name, own.add_cm, figures(own)]));
  for (const [id, bins, unit] of [["speed", data.by_speed_m_s, "m/s"], ["acceleration", data.by_acceleration_m_s2, "m/s²"]]) {
    const rows = bins.filter((bin) => bin.joints).map((bin) => [`from ${bin.from} ${unit}`, bin.add_cm, `${fixed(bin.add_cm)} cm, ${bin.joints} samples`]);
    rows.length ? barChart($(id), rows) : $(`by-${id}`).remove();
  }
}

// It shows one recording at a time, so that the axis has the frames' own numbers.
function timeline(data, $) {
  const canvas = $("skeleton"), pen = canvas.getContext("2d");
  const most = data.timelines.flatMap((own) => own.moments).reduce((top, moment) => Math.max(top, moment.add_cm ?? 0), 0.1);
  const charts = [["reported", (moment) => 100 * moment.reported, 100, "reported (%)"]];
  data.frames_scored ? charts.push(["errors", (moment) => moment.add_cm, 1.1 * most, "ADD (cm)"]) : $("errors").remove();
  for (const { source } of data.timelines) add($("recording"), "option", {}, source);
  $("choice").hidden = data.timelines.length < 2;
  let source, moments, cursors, yaw = 0.4, pitch = 0.1;

  function drawCharts() {
    ({ source, moments } = data.timelines[$("recording").selectedIndex]);
    $("scrub").max = moments.length - 1;
    cursors = charts.map(([id, value, top, yLabel]) => {
      const points = moments.map((moment) => [moment.frame, value(moment)]);
      const px = lineChart($(id), [points], Math.max(moments.at(-1).frame, 1), top, "frame", yLabel, 200);
      $(id).onclick = (event) => {
        const x = event.clientX - $(id).getBoundingClientRect().left;
        const distances = moments.map((moment) => Math.abs(px(moment.frame) - x));
        $("scrub").value = distances.indexOf(Math.min(...distances));
        draw();
      };
      return [px, add($(id), "path", { stroke: "#1c2430" })];
    });
    draw();
  }

  function draw() {
    const moment = moments[+$("scrub").value], error = moment.add_cm === null ? "not scored" : `ADD ${fixed(moment.add_cm)} cm`;
    for (const [px, line] of cursors) line.setAttribute("d", `M${px(moment.frame)} 10V164`);
    $("moment").textContent = `${source}, frame ${moment.frame}: ${error}, ${percent(moment.reported)} reported`;
    pen.clearRect(0, 0, canvas.width, canvas.height);
    const all = [...moment.truth, ...moment.found].filter(Boolean);
    const middle = [0, 1, 2].map((axis) => all.reduce((sum, point) => sum + point[axis], 0) / all.length);
    const scale = 350 / Math.max(...all.map((point) => Math.hypot(...point.map((value, axis) => value - middle[axis]))), 300);
    const place = (point) => {
      const [x, y, z] = point.map((value, axis) => (value - middle[axis]) * scale);
      const depth = z * Math.cos(yaw) - x * Math.sin(yaw);
      return [540 + x * Math.cos(yaw) + z * Math.sin(yaw), 380 + y * Math.cos(pitch) - depth * Math.sin(pitch)];
    };
    for (const [points, colour, width] of [[moment.truth, "#3ce678", 9], [moment.found, "#ffbe28", 4]]) {
      Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: width });
      for (const [a, b] of data.bones) if (points[a] && points[b]) pen.stroke(new Path2D(`M${place(points[a])}L${place(points[b])}`));
      for (const point of points.filter(Boolean)) {
        pen.beginPath();
        pen.arc(...place(point), width + 4, 0, 2 * Math.PI);
        pen.fill();
      }
    }
  }

  $("recording").onchange = drawCharts;
  $("scrub").oninput = draw;
  canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    yaw -= event.movementX / 120;
    pitch += event.movementY / 120;
    draw();
  };
  atEveryWidth(drawCharts);
}

function worstFrames(data, $) {
  for (const entry of data.worst) {
    const figure = add($("worst"), "figure");
    add(figure, "figcaption", {}, `${entry.source}, frame ${entry.frame}: ${entry.verdict}`);
    const pictures = add(figure, "div", { class: "pictures" });
    for (const [name, alt] of [["overlay", "the overlay"], ["uv", "the heatmaps as the camera sees them"], ["uz", "the heatmaps from above"]]) {
      const holder = add(pictures, "div");
      add(holder, "img", { src: entry[name], alt }).onclick = () => holder.classList.toggle("large");
    }
  }
}

for (const [term, meaning] of Object.entries(terms)) {
  add(document.querySelector("dl"), "dt", {}, term);
  add(document.querySelector("dl"), "dd", {}, meaning);
}
robots.forEach((data, n) => {
  const article = document.importNode(document.getElementById("robot").content.firstElementChild, true);
  const $ = (name) => article.querySelector(`.${name}`);
  document.body.insertBefore(article, document.getElementById("terms")).id = `robot-${n}`;
  if (robots.length > 1) add(document.getElementById("robots"), "a", { href: `#robot-${n}` }, data.name);
  summary(data, $);
  data.frames_scored ? accuracy(data, $) : $("scored").remove();
  data.timelines.length ? timeline(data, $) : $("timeline").remove();
  worstFrames(data, $);
});
document.body.dataset.ready = "true";
