// One program, so that the tasks share a browser and a broker.
import "./accounts";
import "./admin";
import "./browsing";
import "./dialogs";
import "./failures";
import "./lists";
import "./messages";
import "./moves";
import "./objects";
import "./queues";
import "./routing";
import "./safety";
import "./sessions";
import "./shell";
import "./signIn";
import "./stomp";
import "./streams";
