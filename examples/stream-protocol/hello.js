// RabbitMQ's first stream tutorial: `node hello.js send`, then `node hello.js receive`.
import { connect, Offset, send } from "./connect.js";

const stream = "hello-stream";
const client = await connect();
await client.createStream({ stream, arguments: { "max-length-bytes": 5e9 } });

if (process.argv[2] === "send") {
  await send(await client.declarePublisher({ stream }), ["Hello, World!"]);
  console.log("Sent");
} else {
  const message = await new Promise((resolve) => client.declareConsumer({ stream, offset: Offset.first() }, resolve));
  console.log(`Received ${message.content}`);
}
await client.close();
