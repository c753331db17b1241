// Calls an echo plugin through go-plugin, and prints the calls a second. The plugin is this program again.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	hclog "github.com/hashicorp/go-hclog"
	plugin "github.com/hashicorp/go-plugin"
)

type echoer func(text string) (string, error)

var handshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "BENCH", MagicCookieValue: "echo"}

var plugins = map[string]plugin.PluginSet{"netrpc": {"echo": rpcPlugin{}}, "grpc": {"echo": grpcPlugin{}}}

func main() {
	switch {
	case len(os.Args) == 2:
		config := plugin.ServeConfig{HandshakeConfig: handshake, Plugins: plugins[os.Args[1]]}
		if os.Args[1] == "grpc" {
			config.GRPCServer = plugin.DefaultGRPCServer
		}
		plugin.Serve(&config)
	case len(os.Args) == 5:
		rate, err := measure(os.Args[1], int(number(os.Args[2])), seconds(os.Args[3]), seconds(os.Args[4]))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(rate)
	default:
		log.Fatal("usage: go-plugin netrpc|grpc IN_FLIGHT WARM_UP SECONDS")
	}
}

func measure(protocol string, inFlight int, warmUp, length time.Duration) (float64, error) {
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugins[protocol],
		Cmd:              exec.Command(os.Args[0], protocol),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolNetRPC, plugin.ProtocolGRPC},
		Logger:           hclog.NewNullLogger(),
	})
	defer client.Kill()
	connection, err := client.Client()
	if err != nil {
		return 0, err
	}
	echo, err := connection.Dispense("echo")
	if err != nil {
		return 0, err
	}

	start := time.Now().Add(warmUp)
	tallies := make(chan tally, inFlight)
	for i := 0; i < inFlight; i++ {
		go func() { tallies <- call(echo.(echoer), start, start.Add(length)) }()
	}
	calls := 0
	for i := 0; i < inFlight; i++ {
		one := <-tallies
		if one.err != nil {
			return 0, one.err
		}
		calls += one.calls
	}
	return float64(calls) / time.Since(start).Seconds(), nil
}

type tally struct {
	calls int
	err   error
}

func call(echo echoer, start, end time.Time) tally {
	text := strings.Repeat("x", 89)
	for calls := 0; ; {
		if answer, err := echo(text); err != nil || answer != text {
			return tally{err: fmt.Errorf("a wrong answer %q: %v", answer, err)}
		}
		now := time.Now()
		if now.After(start) {
			calls++
		}
		if now.After(end) {
			return tally{calls: calls}
		}
	}
}

func number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func seconds(text string) time.Duration {
	return time.Duration(number(text) * float64(time.Second))
}
