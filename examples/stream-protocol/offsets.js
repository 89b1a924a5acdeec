// RabbitMQ's second stream tutorial: `node offsets.js send`, then `node offsets.js receive`, which goes on from
// where it last stopped.
import { connect, Offset, send } from "./connect.js";

const stream = "offset-tracking";
const reference = "tutorial";
const client = await connect();
await client.createStream({ stream });

if (process.argv[2] === "send") {
  await send(await client.declarePublisher({ stream }), [...Array(99).fill("hello"), "marker"]);
  console.log("Sent 100 messages");
} else {
  const stored = await client.queryOffset({ reference, stream }).catch(() => undefined);
  const offset = stored === undefined ? Offset.first() : Offset.offset(stored + 1n);
  let first, resolve;
  const marker = new Promise((given) => (resolve = given));
  const consumer = await client.declareConsumer({ stream, offset, consumerRef: reference }, (message) => {
    first ??= message.offset;
    if (String(message.content) === "marker") resolve(message.offset);
  });
  const last = await marker;
  await consumer.storeOffset(last);
  console.log(`Consumed from offset ${first} to ${await consumer.queryOffset()}`);
}
await client.close();
