import { useErrorBoundary } from "preact/hooks";
import { account, hasTag } from "./api/client";
import { loginNote } from "./api/session";
import { Page } from "./components/layout";
import { Shell, type Section } from "./components/Shell";
import { Empty, Problem } from "./components/states";
import { href, place } from "./lib/location";
import { AdminPage } from "./pages/admin/AdminPage";
import { BridgesPage } from "./pages/bridges/BridgesPage";
import { ChannelPage, ChannelsPage } from "./pages/Channels";
import { ConnectionPage, ConnectionsPage } from "./pages/Connections";
import { ExchangePage, ExchangesPage } from "./pages/Exchanges";
import { LoginPage } from "./pages/Login";
import { MqttPage } from "./pages/Mqtt";
import { OverviewPage } from "./pages/Overview";
import { QueuePage } from "./pages/queue/QueuePage";
import { QueuesPage } from "./pages/Queues";
import { TopologyPage } from "./topology/TopologyPage";

const sections: Section[] = [
  { id: "overview", label: "Overview" },
  { id: "queues", label: "Queues and Streams" },
  { id: "exchanges", label: "Exchanges" },
  { id: "topology", label: "Topology" },
  { id: "connections", label: "Connections" },
  { id: "channels", label: "Channels" },
  { id: "bridges", label: "Bridges" },
  { id: "admin", label: "Admin" },
];

function View({ path: [section = "overview", first, second, tab] }: { path: string[] }) {
  const [error] = useErrorBoundary();
  if (error) return <Problem error={new Error(`The console could not draw this page: ${error}`)} />;

  switch (section) {
    case "overview":
      return <OverviewPage />;
    case "queues":
      return first && second ? <QueuePage vhost={first} name={second} tab={tab} /> : <QueuesPage />;
    case "exchanges":
      return first && second ? <ExchangePage vhost={first} name={second} tab={tab} /> : <ExchangesPage />;
    case "topology":
      return <TopologyPage />;
    case "connections":
      return first ? <ConnectionPage name={first} /> : <ConnectionsPage />;
    case "channels":
      return first ? <ChannelPage name={first} /> : <ChannelsPage />;
    case "mqtt":
      return <MqttPage tab={first} />;
    case "bridges":
      return <BridgesPage tab={first} />;
    case "admin":
      return <AdminPage tab={first} />;
    default:
      return (
        <Page title="No such page">
          <Empty title="The console has nothing at this address">
            <a href={href([])}>Go to the overview</a>
          </Empty>
        </Page>
      );
  }
}

export function App() {
  const user = account.use();
  const { path } = place.use();
  const note = loginNote.use();
  if (user === undefined && !note) return null;
  if (!user) return <LoginPage note={note} />;
  return (
    <Shell user={user} sections={sections.filter(({ id }) => id !== "admin" || hasTag("policymaker"))}>
      <View key={href(path.slice(0, path[0] === "admin" ? 1 : 3))} path={path} />
    </Shell>
  );
}
