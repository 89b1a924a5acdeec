// The patterns of RabbitMQ's tutorials: `node tutorials.js work`, `topics`, `rpc` or `stream`.
import { once } from "node:events";
import rhea from "rhea";
import { connection, manage, queueAddress, receive, send, text } from "./connect.js";

const queue = queueAddress(`tutorial ${rhea.generate_uuid()}`);
const print = (message) => console.log(`${message.body.content}`);

const tutorials = {
  async work() {
    await manage("PUT", queue, { arguments: { "x-queue-type": "quorum" } });
    await send(queue, ["wash", "dry"].map((task) => ({ durable: true, body: text(task) })));
    await receive(queue, 2, print);
  },

  async topics() {
    const { name } = await manage("PUT", queue, { exclusive: true });
    for (const binding_key of ["kern.*", "*.critical"])
      await manage("POST", "/bindings", { source: "amq.topic", destination_queue: name, binding_key, arguments: {} });
    const keys = ["kern.info", "auth.critical"];
    await send(undefined, keys.map((key) => ({ to: `/exchanges/amq.topic/${key}`, body: text(key) })));
    await receive(queue, 2, print);
  },

  async rpc() {
    await manage("PUT", queue, { exclusive: true });
    const source = { dynamic: true, expiry_policy: "link-detach", capabilities: ["rabbitmq:volatile-queue"] };
    const replies = connection.open_receiver({ source, snd_settle_mode: 1 });
    await once(replies, "receiver_open");
    const answered = once(replies, "message");
    await send(queue, [{ reply_to: replies.source.address, body: text("12") }]);
    await receive(queue, 1, ({ reply_to, body }) => send(reply_to, [{ body: text(`${body.content ** 2}`) }]));
    print((await answered)[0].message);
  },

  async stream() {
    await manage("PUT", queue, { arguments: { "x-queue-type": "stream" } });
    await send(queue, [5, 50, 500].map((total) => ({ application_properties: { total }, body: text(`order of ${total}`) })));
    const filter = {
      offset: rhea.types.wrap_described("first", "rabbitmq:stream-offset-spec"),
      "sql-filter": rhea.types.wrap_described("total > 10", "amqp:sql-filter"),
    };
    await receive({ address: queue, filter }, 2, print);
  },
};

await tutorials[process.argv[2]]();
await manage("DELETE", queue);
connection.close();
