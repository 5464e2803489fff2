// Hands a figure to plotly.js and sends clicks back to Python.

const HEIGHT_PX = 370;

// plotly.js is not part of this module, so that a page evaluates it once and not for every canvas.
function evaluate(library) {
  const bundle = { exports: {} };
  new Function("module", "exports", "define", library).call(self, bundle, bundle.exports);
  return bundle.exports;
}

export default {
  async render({ model, el }) {
    const feed = await model.widget_manager.get_model(model.get("_feed").replace("IPY_MODEL_", ""));
    const Plotly = (self.recoPlotly ??= evaluate(model.get("_library")));
    const plot = el.appendChild(document.createElement("div"));
    plot.className = "reco-canvas";
    plot.style.height = `${HEIGHT_PX}px`;
    const config = { displaylogo: false, scrollZoom: true, modeBarButtons: [["zoom2d", "pan2d", "resetViews", "toImage"]] };
    let listening = false;

    async function draw() {
      if (!plot.clientWidth) return;
      const { data, layout } = structuredClone(feed.get("value"));
      const ink = getComputedStyle(plot).color;
      for (const trace of data) if (trace.marker?.color === "ink") trace.marker.color = ink;
      await Plotly.react(plot, data, { ...layout, width: plot.clientWidth, height: HEIGHT_PX }, config);
      plot.dataset.drawn = layout.meta;
      if (listening) return;
      listening = true;
      plot.on("plotly_click", ({ points: [point] }) => {
        if (point?.data.meta) model.send({ [point.data.meta]: point.customdata });
      });
    }

    let width = 0;
    const resizing = new ResizeObserver(() => width !== plot.clientWidth && ((width = plot.clientWidth), draw()));
    resizing.observe(plot);
    feed.on("change:value", draw);
    return () => {
      feed.off("change:value", draw);
      resizing.disconnect();
      Plotly.purge(plot);
    };
  },
};
