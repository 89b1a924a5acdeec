// STREAM_PORT names another port than 5552 on this machine.
import rabbit from "rabbitmq-stream-js-client";

export const { Offset } = rabbit;

export function connect() {
  const port = Number(process.env.STREAM_PORT ?? 5552);
  return rabbit.connect({ hostname: "localhost", port, username: "guest", password: "guest", vhost: "/" });
}

/** Sends the texts, and waits until the broker has confirmed them all. */
export async function send(publisher, texts, options = () => ({})) {
  let unconfirmed = texts.length;
  const confirmed = new Promise((resolve, reject) =>
    publisher.on("publish_confirm", (error, ids) => {
      if (error) reject(new Error(`refused with code ${error}`));
      else if ((unconfirmed -= ids.length) === 0) resolve();
    }),
  );
  for (const text of texts) await publisher.send(Buffer.from(text), options(text));
  await confirmed;
}
