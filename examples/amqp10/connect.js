// AMQP_PORT names another port than 5672 on this machine.
import { once } from "node:events";
import rhea from "rhea";

const port = Number(process.env.AMQP_PORT ?? 5672);
export const connection = rhea.connect({ host: "localhost", port, username: "guest", password: "guest", reconnect: false });

export const text = (content) => rhea.message.data_section(Buffer.from(content));
export const queueAddress = (name) => `/queues/${encodeURIComponent(name)}`;

const pair = { name: "management", snd_settle_mode: 1, properties: { paired: true } };
const ends = { source: "/management", target: "/management" };
const responses = connection.open_receiver({ ...pair, ...ends });
await once(responses, "receiver_open"); // rhea knows a link by its name until it is open
const requests = connection.open_sender({ ...pair, ...ends });
await once(requests, "sendable");

/** One request on the management link. */
export async function manage(method, path, body = null) {
  requests.send({ message_id: rhea.generate_uuid(), subject: method, to: path, reply_to: "$me", body });
  const [{ message }] = await once(responses, "message");
  if (Number(message.subject) >= 300) throw new Error(`${message.subject}: ${message.body}`);
  return message.body;
}

/** Sends the messages one by one, each once the broker has accepted the last. */
export async function send(address, messages) {
  const sender = connection.open_sender({ target: { address } });
  await once(sender, "sendable");
  for (const message of messages) {
    sender.send(message);
    const [{ delivery }] = await once(sender, "settled");
    if (!rhea.message.is_accepted(delivery.remote_state.described())) throw new Error("not accepted");
  }
}

/** Hands `count` messages to `handle`, and accepts each when that has returned. */
export function receive(source, count, handle) {
  const receiver = connection.open_receiver({ source, autoaccept: false, credit_window: 0 });
  receiver.add_credit(count);
  receiver.on("message", async ({ message, delivery }) => {
    await handle(message);
    delivery.accept();
    if (--count === 0) receiver.close();
  });
  return once(receiver, "receiver_close");
}
