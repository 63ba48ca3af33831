package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

const (
	kafkaImage    = "apache/kafka:4.1.1" // the version in infra/scripts/kafka.pom.xml
	postgresImage = "postgres:18.1-alpine"

	dockerTimeout = 5 * time.Second
)

var dockerAnswers = sync.OnceValue(func() bool {
	if os.Getenv("MUSTER_TEST_NO_DOCKER") != "" {
		return false
	}
	// Testcontainers' search for an engine takes no deadline, and parts of it panic when there is none.
	answer := make(chan bool, 1)
	go func() {
		healthy := false
		defer func() { answer <- recover() == nil && healthy }()
		if provider, err := testcontainers.NewDockerProvider(); err == nil {
			defer provider.Close()
			healthy = provider.Health(context.Background()) == nil
		}
	}()
	select {
	case healthy := <-answer:
		return healthy
	case <-time.After(dockerTimeout):
		return false
	}
})

// container is a running image with one published port.
type container struct {
	*testcontainers.DockerContainer
	address string
}

func (c *container) run(image, port string, env map[string]string, command ...string) (err error) {
	ctx := context.Background()
	c.DockerContainer, err = testcontainers.Run(ctx, image,
		testcontainers.WithExposedPorts(port),
		testcontainers.WithEnv(env),
		testcontainers.WithCmd(command...),
		testcontainers.WithWaitStrategy(wait.ForMappedPort(port)),
	)
	if err != nil {
		return fmt.Errorf("run %s (set MUSTER_TEST_NO_DOCKER=1 to use local servers): %w", image, err)
	}
	c.address, err = c.PortEndpoint(ctx, port, "")
	return err
}

func (c *container) remove() error {
	return testcontainers.TerminateContainer(c.DockerContainer, testcontainers.StopTimeout(0))
}

func startPostgresContainer() (string, func() error, error) {
	c, password := &container{}, rand.Text()
	env := map[string]string{"POSTGRES_PASSWORD": password, "POSTGRES_INITDB_ARGS": "--encoding=UTF8 --locale=C"}
	if err := c.run(postgresImage, "5432/tcp", env, "postgres", "-c", maxConnections); err != nil {
		return "", c.remove, err
	}
	// The server that the image runs while it initializes has no TCP port, so can't be mistaken for the real one.
	address := postgresURL(c.address, password)
	return address, c.remove, poll(nil, postgresServes(address))
}

func startKafkaContainer() (string, func() error, error) {
	// The broker must advertise its published port, which is known only once the container runs.
	const (
		addressFile = "/tmp/published-address"
		script      = "until [ -s " + addressFile + " ]; do sleep 0.1; done; " +
			`export KAFKA_ADVERTISED_LISTENERS="HOST://$(cat ` + addressFile + `),PLAINTEXT://localhost:19092"; ` +
			"exec /etc/kafka/docker/run"
	)
	env := map[string]string{
		"KAFKA_LISTENERS":                      "HOST://:9092,PLAINTEXT://:19092,CONTROLLER://:29093",
		"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "HOST:PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"KAFKA_INTER_BROKER_LISTENER_NAME":     "PLAINTEXT",
		"KAFKA_CONTROLLER_QUORUM_VOTERS":       "0@localhost:29093",
		"KAFKA_LOG_DIRS":                       "/tmp/kafka-data",
		"KAFKA_HEAP_OPTS":                      "-Xms128m -Xmx512m",
		"CLUSTER_ID":                           newClusterID(),
	}
	for name, value := range brokerProperties(0, 1) {
		env["KAFKA_"+strings.ToUpper(strings.ReplaceAll(name, ".", "_"))] = value
	}
	c := &container{}
	err := c.run(kafkaImage, "9092/tcp", env, "sh", "-c", script)
	if err == nil {
		err = c.CopyToContainer(context.Background(), []byte(c.address), addressFile, 0o644)
	}
	if err == nil {
		err = poll(nil, brokerServes(c.address, 0))
	}
	return c.address, c.remove, err
}
