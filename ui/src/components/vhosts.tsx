import { useEffect } from "preact/hooks";
import { path } from "../api/client";
import { useResource } from "../api/useResource";
import { nameText } from "../lib/format";
import { place, setQuery } from "../lib/location";
import { Choice } from "./fields";
import type { Column } from "./Table";

export function useNames(list: "vhosts" | "users"): string[] | undefined {
  return useResource<{ name: string }[]>(`${list}?columns=name`, null).data?.map(({ name }) => name);
}

/** A list's path in the virtual host that the URL names, or else across all of them. */
export function useListPath(list: "queues" | "exchanges" | "connections" | "channels"): string {
  const { vhost } = place.use().query;
  if (!vhost) return list;
  return list === "queues" || list === "exchanges" ? path`${list}/${vhost}` : path`vhosts/${vhost}/${list}`;
}

export function VhostFilter() {
  const { vhost = "" } = place.use().query;
  return (
    <select
      aria-label="Virtual host"
      onChange={(event) => setQuery({ vhost: event.currentTarget.value, page: undefined })}
    >
      <option value="" selected={vhost === ""}>
        All virtual hosts
      </option>
      {useNames("vhosts")?.map((name) => (
        <option value={name} selected={name === vhost}>
          {nameText(name)}
        </option>
      ))}
    </select>
  );
}

interface FieldProps {
  onChange?: (name: string) => void;
}

/** Where there is a choice, and the page has not made it, none is made for the user. */
export function VhostField({ onChange }: FieldProps) {
  const options = useNames("vhosts") ?? [];
  const initial = options.length === 1 ? options[0] : options.find((name) => name === place.value.query.vhost);
  useEffect(() => void (initial && onChange?.(initial)), [initial]);
  const none = initial ? undefined : "Choose…";
  return <Choice name="vhost" label="Virtual host" {...{ options, initial, none, onChange }} required />;
}

export function UserField({ onChange }: FieldProps) {
  return (
    <Choice name="user" label="User" options={useNames("users") ?? []} none="Choose…" onChange={onChange} required />
  );
}

export const vhostColumn: Column<{ vhost: string }> = {
  title: "Virtual host",
  sort: "vhost",
  minor: true,
  cell: ({ vhost }) => <span class="name muted">{nameText(vhost)}</span>,
};
