const outlines = {
  overview: "M2 8h3l2-5 2.5 10L11 8h3",
  queues: "M2 4.5h12v7H2zM6 4.5v7M10 4.5v7",
  exchanges: "M2 8h4c2.5 0 2-4 5-4h3M6 8c2.5 0 2 4 5 4h3M12 2l2 2-2 2M12 10l2 2-2 2",
  topology: "M1.5 6.5h4v3h-4zM10.5 2.5h4v3h-4zM10.5 10.5h4v3h-4zM5.5 8H8M10.5 4H8v8h2.5",
  connections: "M6 2v3M10 2v3M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5V14",
  channels: "M2 5h11M11 3l2 2-2 2M14 11H3M5 9l-2 2 2 2",
  bridges: "M1.5 5h13M2.5 5v7.5M13.5 5v7.5M2.5 12.5c0-6 11-6 11 0",
  admin: "M2 4.5h7M12 4.5h2M9 3h3v3H9zM2 11.5h2M7 11.5h7M4 10h3v3H4z",
  check: "M3 8.5l3.5 3.5L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  chevron: "M6 4l4 4-4 4",
};

export type IconName = keyof typeof outlines;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={outlines[name]} />
    </svg>
  );
}
