document.title = "profd";
