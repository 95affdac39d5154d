import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Base64;
import org.apache.rocketmq.common.compression.CompressorFactory;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;

/** Answers each line `compress|inflate sysFlag base64` with a line of base64, using the official client's codecs. */
public class Codecs {
  /** The producer's default. */
  static final int LEVEL = 5;

  public static void main(String[] args) throws IOException {
    var in = new BufferedReader(new InputStreamReader(System.in));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      String[] words = line.split(" ");
      var codec = CompressorFactory.getCompressor(MessageSysFlag.getCompressionType(Integer.parseInt(words[1])));
      byte[] body = Base64.getDecoder().decode(words[2]);
      byte[] result = words[0].equals("compress") ? codec.compress(body, LEVEL) : codec.decompress(body);
      System.out.println(Base64.getEncoder().encodeToString(result));
    }
  }
}
