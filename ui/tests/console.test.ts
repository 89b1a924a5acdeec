// One program, so that the tasks share a browser and a broker.
import "./admin";
import "./browsing";
import "./messages";
import "./objects";
import "./queues";
import "./routing";
import "./safety";
import "./shell";
