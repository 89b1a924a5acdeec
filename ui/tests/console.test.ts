// One program, so that the tasks share a browser and a broker.
import "./admin";
import "./messages";
import "./objects";
import "./safety";
import "./shell";
