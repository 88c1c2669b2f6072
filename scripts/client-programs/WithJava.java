import static com.rabbitmq.client.MessageProperties.PERSISTENT_BASIC;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.DeliverCallback;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.Recoverable;
import com.rabbitmq.client.RecoveryListener;
import com.rabbitmq.client.RpcClient;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** Confirms, returns, transactions, RPC and automatic recovery with the Java client. Usage: WithJava URL */
public final class WithJava {
    private static final int PATIENCE_MS = 30_000;

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        factory.setNetworkRecoveryInterval(200);
        try (Connection one = factory.newConnection(); Connection other = factory.newConnection()) {
            confirmsAndReturns(one.createChannel());
            onlyWhatIsCommittedArrives(one.createChannel());
            aCallIsAnswered(one.createChannel(), other.createChannel());
        }
        for (String restart : List.of("stop the broker", "kill the broker")) {
            try (Connection connection = factory.newConnection()) {
                recovers(connection, restart);
            }
        }
    }

    private static void confirmsAndReturns(Channel channel) throws Exception {
        BlockingQueue<String> returned = new LinkedBlockingQueue<>();
        channel.addReturnListener(it -> returned.add(it.getReplyCode() + " " + text(it.getBody())));
        channel.queueDeclare("confirmed", true, false, false, null);
        channel.confirmSelect();
        for (String queue : List.of("confirmed", "nowhere")) {
            channel.basicPublish("", queue, true, PERSISTENT_BASIC, bytes("to " + queue));
        }
        channel.waitForConfirmsOrDie(PATIENCE_MS);
        expect(List.of("312 to nowhere"), List.copyOf(returned));
        expect(List.of("to confirmed"), drain(channel, "confirmed"));
    }

    private static void onlyWhatIsCommittedArrives(Channel channel) throws Exception {
        channel.queueDeclare("orders", true, false, false, null);
        channel.txSelect();
        channel.basicPublish("", "orders", PERSISTENT_BASIC, bytes("rolled back"));
        channel.txRollback();
        channel.basicPublish("", "orders", PERSISTENT_BASIC, bytes("committed"));
        channel.txCommit();
        expect(List.of("committed"), drain(channel, "orders"));
    }

    private static void aCallIsAnswered(Channel caller, Channel server) throws Exception {
        DeliverCallback answer = (tag, request) -> {
            BasicProperties call = request.getProperties();
            BasicProperties reply = new BasicProperties.Builder().correlationId(call.getCorrelationId()).build();
            server.basicPublish("", call.getReplyTo(), reply, bytes(text(request.getBody()).toUpperCase(Locale.ROOT)));
        };
        server.queueDeclare("shout", false, true, false, null);
        server.basicConsume("shout", true, answer, tag -> { });
        expect("HELLO", new RpcClient(caller, "", "shout", PATIENCE_MS).stringCall("hello"));
    }

    /** The client brings back its channel, confirms, server-named queue, binding and consumer. */
    private static void recovers(Connection connection, String restart) throws Exception {
        BlockingQueue<String> events = new LinkedBlockingQueue<>();
        ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
            @Override
            public void handleRecoveryStarted(Recoverable recovering) { }

            @Override
            public void handleRecovery(Recoverable recovered) {
                events.add("recovered");
            }
        });
        Channel channel = connection.createChannel();
        channel.confirmSelect();
        String live = channel.queueDeclare().getQueue();
        String archive = channel.queueDeclare("archive for " + restart, true, false, false, null).getQueue();
        channel.queueBind(live, "amq.fanout", "");
        channel.queueBind(archive, "amq.fanout", "");
        channel.basicConsume(live, true, (tag, delivery) -> events.add(text(delivery.getBody())), tag -> { });

        channel.basicPublish("amq.fanout", "", PERSISTENT_BASIC, bytes("before"));
        channel.waitForConfirmsOrDie(PATIENCE_MS);
        expect("before", events.poll(PATIENCE_MS, TimeUnit.MILLISECONDS));

        System.out.println(restart); // scripts/clients does so, and starts it again.
        expect("recovered", events.poll(PATIENCE_MS, TimeUnit.MILLISECONDS));

        channel.basicPublish("amq.fanout", "", PERSISTENT_BASIC, bytes("after"));
        channel.waitForConfirmsOrDie(PATIENCE_MS);
        expect("after", events.poll(PATIENCE_MS, TimeUnit.MILLISECONDS));
        expect(List.of("before", "after"), drain(channel, archive));
    }

    private static List<String> drain(Channel channel, String queue) throws Exception {
        List<String> bodies = new ArrayList<>();
        for (GetResponse it; (it = channel.basicGet(queue, true)) != null;) {
            bodies.add(text(it.getBody()));
        }
        return bodies;
    }

    private static void expect(Object expected, Object found) {
        if (!expected.equals(found)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }

    private static byte[] bytes(String text) {
        return text.getBytes(UTF_8);
    }

    private static String text(byte[] bytes) {
        return new String(bytes, UTF_8);
    }
}
