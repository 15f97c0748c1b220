// It runs before the first paint, so that a chosen theme does not flash.
document.documentElement.dataset.scripted = "";
document.documentElement.dataset.theme = localStorage.getItem("oxcart-theme") ?? "";
