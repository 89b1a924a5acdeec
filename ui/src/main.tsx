import "uplot/dist/uPlot.min.css";
import "./styles/theme.css";
import "./styles/shell.css";
import "./styles/controls.css";
import "./styles/data.css";
import "./styles/messages.css";
import "./styles/topology.css";
import { render } from "preact";
import { watchSession } from "./api/session";
import { App } from "./App";
import { applyTheme } from "./components/Shell";

applyTheme();
void watchSession();
render(<App />, document.body.appendChild(document.createElement("div")));
