<?php

// Confirms, returns, transactions and RPC with php-amqplib. Usage: with_php_amqplib.php URL

declare(strict_types=1);

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

require 'PhpAmqpLib/autoload.php';

$expect = function (array $expected, array $found): void {
    if ($expected !== $found) {
        throw new RuntimeException('expected ' . json_encode($expected) . ', found ' . json_encode($found));
    }
};
$drain = function (AMQPChannel $channel, string $queue): array {
    for ($bodies = []; $message = $channel->basic_get($queue, no_ack: true);) {
        $bodies[] = $message->body;
    }
    return $bodies;
};
$persistent = fn (string $body): AMQPMessage => new AMQPMessage($body, ['delivery_mode' => 2]);

['host' => $host, 'port' => $port, 'user' => $user, 'pass' => $password] = parse_url($argv[1]);
$one = new AMQPStreamConnection($host, $port, $user, $password);
$other = new AMQPStreamConnection($host, $port, $user, $password);

// Both messages are confirmed, and the unroutable one is returned as well.
$channel = $one->channel();
[$acked, $returned] = [new ArrayObject(), new ArrayObject()];
$channel->set_ack_handler(fn (AMQPMessage $message) => $acked->append($message->body));
$channel->set_return_listener(fn ($code, $text, $exchange, $key, $it) => $returned->append("$code $it->body"));
$channel->queue_declare('confirmed', durable: true, auto_delete: false);
$channel->confirm_select();
foreach (['confirmed', 'nowhere'] as $queue) {
    $channel->basic_publish($persistent("to $queue"), '', $queue, mandatory: true);
    $channel->wait_for_pending_acks_returns();
}
$expect(['to confirmed', 'to nowhere'], (array) $acked);
$expect(['312 to nowhere'], (array) $returned);
$expect(['to confirmed'], $drain($channel, 'confirmed'));

// Only what is committed arrives.
$channel = $one->channel();
$channel->queue_declare('orders', durable: true, auto_delete: false);
$channel->tx_select();
$channel->basic_publish($persistent('rolled back'), '', 'orders');
$channel->tx_rollback();
$channel->basic_publish($persistent('committed'), '', 'orders');
$channel->tx_commit();
$expect(['committed'], $drain($channel, 'orders'));

// A call is answered.
$server = $other->channel();
$server->queue_declare('shout', exclusive: true);
$server->basic_consume('shout', no_ack: true, callback: function (AMQPMessage $call) use ($server): void {
    $answer = new AMQPMessage(strtoupper($call->body), ['correlation_id' => $call->get('correlation_id')]);
    $server->basic_publish($answer, '', $call->get('reply_to'));
});
[$caller, $answers, $replyTo] = [$one->channel(), new ArrayObject(), 'amq.rabbitmq.reply-to'];
$collect = fn (AMQPMessage $answer) => $answers->append([$answer->get('correlation_id'), $answer->body]);
$caller->basic_consume($replyTo, no_ack: true, callback: $collect);
$caller->basic_publish(new AMQPMessage('hello', ['reply_to' => $replyTo, 'correlation_id' => '7']), '', 'shout');
$server->wait();
$caller->wait();
$expect([['7', 'HELLO']], (array) $answers);

$one->close();
$other->close();
