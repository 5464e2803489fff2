// Shows HTML, and sends clicks on its active elements back to Python.
export default {
  async render({ model, el }) {
    const feed = await model.widget_manager.get_model(model.get("_feed").replace("IPY_MODEL_", ""));
    const show = () => (el.innerHTML = feed.get("value"));
    el.classList.add("reco-html");
    el.addEventListener("click", (event) => {
      const target = event.target.closest("[id^='act-']");
      if (target) model.send({ id: target.id });
    });
    feed.on("change:value", show);
    show();
    return () => feed.off("change:value", show);
  },
};
