import java.io.File;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/**
 * Runs HDFS, a ResourceManager and NodeManagers on loopback until standard input ends. Its arguments are a folder and
 * the NodeManagers' addresses. It writes the clients' configuration to conf/ in that folder, and then prints "ready".
 */
public class MiniCluster {
  public static void main(String[] args) throws Exception {
    try {
      start(new File(args[0]), List.of(args).subList(1, args.length));
      System.out.println("ready");
      System.in.readAllBytes();
    } catch (Throwable e) {
      e.printStackTrace();
    }
    ProcessHandle.current().descendants().forEach(ProcessHandle::destroyForcibly);
    Runtime.getRuntime().halt(0);
  }

  static void start(File root, List<String> hosts) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    MiniDFSCluster hdfs = new MiniDFSCluster.Builder(new Configuration(), new File(root, "hdfs")).build();
    hdfs.waitActive();

    Configuration site = new Configuration(false);
    site.set("fs.defaultFS", hdfs.getURI().toString());
    site.set("dfs.replication", "1");
    for (String service : List.of("", "scheduler.", "resource-tracker.", "admin.", "webapp.")) {
      site.set("yarn.resourcemanager." + service + "address", freeAddress("127.0.0.1"));
    }
    Map.of(
            "yarn.scheduler.capacity.root.queues", "default",
            "yarn.scheduler.capacity.root.default.capacity", "100",
            "yarn.scheduler.capacity.maximum-am-resource-percent", "1",
            "yarn.scheduler.minimum-allocation-mb", "256",
            "yarn.resourcemanager.am.max-attempts", "1",
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "200",
            "yarn.nodemanager.resource.memory-mb", "8192",
            "yarn.nodemanager.vmem-check-enabled", "false",
            "yarn.nodemanager.disk-health-checker.enable", "false")
        .forEach(site::set);
    ResourceManager manager = new ResourceManager();
    manager.init(withDefaults(site));
    manager.start();

    for (String host : hosts) {
      Configuration own = withDefaults(site);
      for (String service : List.of("", "localizer.", "webapp.")) {
        own.set("yarn.nodemanager." + service + "address", freeAddress(host));
      }
      own.set("yarn.nodemanager.hostname", host);
      own.set("yarn.nodemanager.local-dirs", new File(root, host + "/local").getPath());
      own.set("yarn.nodemanager.log-dirs", new File(root, host + "/logs").getPath());
      NodeManager node = new NodeManager();
      node.init(own);
      node.start();
    }

    new File(root, "conf").mkdir();
    for (String name : List.of("core", "hdfs", "yarn")) {
      try (OutputStream out = new FileOutputStream(new File(root, "conf/" + name + "-site.xml"))) {
        site.writeXml(out);
      }
    }
  }

  static Configuration withDefaults(Configuration site) {
    Configuration all = new YarnConfiguration();
    site.forEach(setting -> all.set(setting.getKey(), setting.getValue()));
    return all;
  }

  static String freeAddress(String host) throws Exception {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName(host))) {
      return host + ":" + socket.getLocalPort();
    }
  }
}
