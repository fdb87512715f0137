"""Tables, the Plotly figure, the static picture and the HTML page."""
