// Draws the chart specifications that charts.py builds, in the colors of console.css.

import "./vendor/chart.umd.min.js";
import "./vendor/chartjs-chart-sankey.min.js";

const DAY_MILLISECONDS = 86_400_000;
const MIN_HORIZONTAL_WIDTH = 500;
// Red and green are excluded, since they would suggest that a stage is bad or good.
const STAGE_COLORS = ["primary", "tertiary", "secondary", "quaternary", "neutral"];

const style = getComputedStyle(document.documentElement);
const getColor = (name) => style.getPropertyValue(`--${name}`).trim();
const formatTime = (time, start, end) => new Date(time).toISOString().replace("T", " ").slice(start, end);

// Clicking a bar or a flow opens the same link as its row in the table.
function buildLinkHandlers(links) {
  return {
    onClick: (_, [element]) => element && location.assign(links[element.index]),
    onHover: (event, [element]) => (event.native.target.style.cursor = element ? "pointer" : ""),
  };
}

function buildBarChart({ labels, links, series, horizontal, stacked }, canvas) {
  if (horizontal) canvas.parentNode.style.height = `${90 + 38 * labels.length}px`;
  const categoryAxis = { stacked, grid: { display: false } };
  const ticks = { maxTicksLimit: 7, precision: horizontal ? undefined : 0 };
  const valueAxis = { stacked, border: { display: false }, ticks };
  const datasets = series.map(({ label, color, values }) => ({
    label,
    data: values,
    backgroundColor: getColor(`${color}-fill`),
    borderRadius: stacked ? 0 : 3,
    maxBarThickness: 36,
  }));
  return {
    type: "bar",
    data: { labels, datasets },
    options: {
      indexAxis: horizontal ? "y" : "x",
      interaction: { mode: "index", axis: horizontal ? "y" : "x", intersect: false },
      scales: horizontal ? { x: valueAxis, y: categoryAxis } : { x: categoryAxis, y: valueAxis },
      plugins: { legend: { align: "end", labels: { boxWidth: 10, boxHeight: 10 } } },
      ...buildLinkHandlers(links),
    },
  };
}

function buildSankeyChart({ flows, labels }, canvas) {
  const stages = [...new Set(flows.flatMap((flow) => [labels[flow.from], labels[flow.to]]))];
  const getNodeColor = (node) => getColor(`${STAGE_COLORS[stages.indexOf(labels[node]) % STAGE_COLORS.length]}-fill`);
  const dataset = {
    data: flows,
    labels,
    colorFrom: ({ raw }) => getNodeColor(raw?.from),
    colorTo: ({ raw }) => getNodeColor(raw?.to),
    alpha: 0.4,
    color: getColor("text"),
    borderWidth: 0,
    size: "max",
    orientation: canvas.parentNode.clientWidth < MIN_HORIZONTAL_WIDTH ? "vertical" : "horizontal",
  };
  const formatTooltip = ({ raw }) => `${labels[raw.from]} → ${labels[raw.to]}: ${raw.flow.toLocaleString()}`;
  return {
    type: "sankey",
    data: { datasets: [dataset] },
    options: {
      plugins: { legend: { display: false }, tooltip: { callbacks: { title: () => "", label: formatTooltip } } },
      ...buildLinkHandlers(flows.map((flow) => flow.link)),
    },
  };
}

function buildStepChart({ points, startTime, endTime, markerTime }) {
  const margin = (endTime - startTime) / 30 || 60_000;
  const isLongRange = endTime - startTime > 3 * DAY_MILLISECONDS;
  const formatTick = (time) => (isLongRange ? formatTime(time, 0, 10) : formatTime(time, 5, 16));
  const lineColor = getColor("primary-fill");
  const timeMarker = {
    id: "timeMarker",
    afterDatasetsDraw({ ctx, chartArea, scales }) {
      if (markerTime === null || markerTime < scales.x.min || markerTime > scales.x.max) return;
      ctx.fillStyle = getColor("warning-fill");
      ctx.fillRect(scales.x.getPixelForValue(markerTime) - 1, chartArea.top, 2, chartArea.height);
    },
  };
  const dataset = {
    data: [...points, { ...points.at(-1), x: endTime }], // Extend the final value to the end of the time range.
    pointRadius: ({ dataIndex }) => (dataIndex < points.length ? 3 : 0),
    pointBackgroundColor: lineColor,
    stepped: true,
    fill: true,
    borderWidth: 2,
    borderColor: lineColor,
    backgroundColor: `${lineColor}22`,
  };
  const callbacks = { title: ([{ raw }]) => formatTime(raw.x, 0, 19), label: ({ raw }) => raw.text };
  return {
    type: "line",
    data: { datasets: [dataset] },
    plugins: [timeMarker],
    options: {
      interaction: { mode: "nearest", axis: "x", intersect: false },
      scales: {
        x: {
          type: "linear",
          min: startTime - margin,
          max: endTime + margin,
          grid: { display: false },
          ticks: { count: 3, align: "inner", maxRotation: 0, callback: formatTick },
        },
        y: { beginAtZero: true, border: { display: false }, ticks: { maxTicksLimit: 5 } },
      },
      plugins: { legend: { display: false }, tooltip: { displayColors: false, callbacks } },
    },
  };
}

const CHART_BUILDERS = { bar: buildBarChart, sankey: buildSankeyChart, step: buildStepChart };

function drawCharts() {
  Object.assign(Chart.defaults, {
    animation: false,
    maintainAspectRatio: false,
    locale: "en",
    color: getColor("muted"),
    borderColor: getColor("border"),
  });
  Chart.defaults.font.family = style.fontFamily;
  for (const canvas of document.querySelectorAll("[data-chart]")) {
    const spec = JSON.parse(canvas.dataset.chart);
    Chart.getChart(canvas)?.destroy();
    new Chart(canvas, CHART_BUILDERS[spec.kind](spec, canvas));
  }
}

drawCharts();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
