// A super stream: each customer's orders go to one partition, and arrive in order.
import { connect, Offset } from "./connect.js";

const superStream = "orders";
const customers = ["ada", "bob", "cy", "dee"];
const client = await connect();
await client.createSuperStream({ streamName: superStream }, undefined, 3);

const publisher = await client.declareSuperStreamPublisher({ superStream }, (_, options) => options.messageProperties.to);
for (const number of [1, 2, 3])
  for (const to of customers) await publisher.send(Buffer.from(String(number)), { messageProperties: { to } });

const orders = Object.fromEntries(customers.map((customer) => [customer, []]));
let left = 3 * customers.length;
let consumer;
await new Promise((resolve) => {
  consumer = client.declareSuperStreamConsumer({ superStream, offset: Offset.first() }, (message) => {
    orders[message.messageProperties.to].push(String(message.content));
    if (--left === 0) resolve();
  });
});
await (await consumer).close();
await publisher.close();
for (const customer of customers) console.log(`${customer}: ${orders[customer].join(" ")}`);
await client.deleteSuperStream({ streamName: superStream });
await client.close();
